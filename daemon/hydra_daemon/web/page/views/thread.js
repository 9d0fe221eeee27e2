// A session's messages, and the box for writing one.

import { editDraft, send } from "../actions.js";
import { h } from "../dom.js";
import { sessionAddress } from "../routes.js";
import { changed, state } from "../state.js";
import { clock, firstLine } from "../words.js";
import { action, empty } from "./parts.js";

const AT_A_TIME = 200;
const LONG = 400;

export function thread() {
  const { thread: messages, shown = AT_A_TIME } = state.detail;
  function showEarlier() {
    state.detail.shown = shown + AT_A_TIME;
    changed();
  }
  return h(
    ".thread.panel",
    { "data-follow": true, tabindex: 0, role: "log", "aria-label": "Thread" },
    messages?.length === 0 && empty("No messages yet", "What you send, and what the agent replies, is kept here."),
    messages?.length > shown && h("button", { onclick: showEarlier }, "Show earlier messages"),
    messages?.slice(-shown).map(message),
  );
}

function message({ messageId, from, to, at, delivery, text }) {
  return h(
    "article.message",
    { key: messageId, class: from === "user" && to && "own" },
    h(
      "header",
      h("strong", from),
      to && h("span", `to ${to}`),
      h("time", { datetime: at }, clock(at)),
      delivery && h("span.delivery", { "data-is": delivery }, delivery),
    ),
    from === "hydra" && text.length > LONG ? folded(text) : h("p.prose", text),
  );
}

/** A run's instructions would bury the conversation. */
function folded(text) {
  return h("details", h("summary", firstLine(text)), h("p.prose", text));
}

export function composer(session) {
  function submit() {
    if (!state.drafts.get(session.sessionId)?.text.trim()) return;
    send(session);
    location.hash = sessionAddress(session, "thread");
  }
  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  }
  return h(
    ".composer",
    h("textarea", {
      id: "message",
      rows: 1,
      "aria-label": "Message",
      placeholder: `Message ${session.name}`,
      value: state.drafts.get(session.sessionId)?.text,
      oninput: (event) => editDraft(session, event.target.value),
      onkeydown,
    }),
    action("Send", submit, { class: "primary" }),
  );
}
