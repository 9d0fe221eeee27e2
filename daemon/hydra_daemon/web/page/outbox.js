// Holds the messages that a person writes until the daemon has them. A message leaves its text box as it is
// sent, so that what is typed next is a new one. It keeps its idempotency key until the daemon has answered,
// so that sending it again cannot deliver it twice.

import { Lost, requestOnce } from "./connection.js";
import { refresh } from "./feed.js";
import { keep, recall } from "./kept.js";
import { changed, notify } from "./state.js";

const STORAGE_KEY = "messages.1";

const { drafts, unsent } = recall(STORAGE_KEY, { drafts: {}, unsent: [] });
let sending = false;

export const draftTo = (to) => drafts[to] ?? "";
export const unsentTo = (to) => unsent.filter((message) => message.to === to);
export const hasUnsent = () => unsent.some((message) => !message.refusal);

export function editDraft(to, text) {
  if (text) drafts[to] = text;
  else delete drafts[to];
  noteChange();
}

/** Sends the draft for `to`, which is the id of a session or a run. */
export function send(to) {
  unsent.push({ to, text: drafts[to], key: crypto.randomUUID() });
  editDraft(to, "");
  sendUnsent();
}

/** Puts a message that was refused back into its text box. */
export function takeBack(message) {
  unsent.splice(unsent.indexOf(message), 1);
  editDraft(message.to, [message.text, drafts[message.to]].filter(Boolean).join("\n"));
}

/** Sends the waiting messages, one at a time to keep their order. It stops if the connection is lost. */
export async function sendUnsent() {
  if (sending) return;
  sending = true;
  for (let message; (message = unsent.find((each) => !each.refusal));) {
    try {
      await requestOnce("deliver", { session: message.to, message: message.text }, message.key);
      unsent.splice(unsent.indexOf(message), 1);
    } catch (error) {
      if (error instanceof Lost) break;
      message.refusal = error.message;
      // Its session may be gone, and with it the only other place where the text is shown.
      notify(`Not sent. ${error.message}\n${message.text}`, { problem: true });
    }
    noteChange();
    refresh();
  }
  sending = false;
}

function noteChange() {
  keep(STORAGE_KEY, { drafts, unsent });
  changed();
}
