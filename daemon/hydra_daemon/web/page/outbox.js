// Messages, from the box to the daemon. One leaves its box as it is sent, so that what is typed next is
// another. It keeps its key until the daemon has answered, so that to send it again cannot deliver it twice.

import { Lost, requestOnce } from "./connection.js";
import { refresh } from "./feed.js";
import { keep, recall } from "./kept.js";
import { changed, notify } from "./state.js";

const KEPT = "messages.1";

const { drafts, unsent } = recall(KEPT, { drafts: {}, unsent: [] });
let sending = false;

export const draftTo = (to) => drafts[to] ?? "";
export const unsentTo = (to) => unsent.filter((message) => message.to === to);
export const hasUnsent = () => unsent.some((message) => !message.refusal);

export function editDraft(to, text) {
  if (text) drafts[to] = text;
  else delete drafts[to];
  noteChange();
}

/** `to` is the id of a session or a run. */
export function send(to) {
  unsent.push({ to, text: drafts[to], key: crypto.randomUUID() });
  editDraft(to, "");
  sendUnsent();
}

/** One that was refused goes back into the box. */
export function takeBack(message) {
  unsent.splice(unsent.indexOf(message), 1);
  editDraft(message.to, [message.text, drafts[message.to]].filter(Boolean).join("\n"));
}

/** One at a time, to keep their order. */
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
  keep(KEPT, { drafts, unsent });
  changed();
}
