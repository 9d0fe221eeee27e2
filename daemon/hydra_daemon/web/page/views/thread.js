// A session's messages and final answers, and the box for writing a message.

import { h } from "../dom.js";
import { draftTo, editDraft, send, takeBack, unsentTo } from "../outbox.js";
import { changed, state } from "../state.js";
import { clock, firstLine } from "../words.js";
import { markdown } from "./markdown.js";
import { action, empty, withCode } from "./parts.js";

const AT_A_TIME = 200;
const LONG = 400;

export function thread(session) {
  const { thread: messages, shown = AT_A_TIME } = state.detail;
  function showEarlier() {
    state.detail.shown = shown + AT_A_TIME;
    changed();
  }
  return h(
    ".thread.panel",
    { "data-follow": true, tabindex: 0, role: "log", "aria-label": "Thread" },
    messages?.length === 0 &&
      empty("No messages yet", "What you send, and what the agent answers, is kept here."),
    messages?.length > shown && h("button", { onclick: showEarlier }, "Show earlier messages"),
    messages?.slice(-shown).map((each) => message(each, session)),
  );
}

function message({ messageId, from, to, at, delivery, text, answer }, session) {
  const isUnread = delivery === "queued" && to === session.name && !session.readsMessages;
  const isOwn = from === "user" && to;
  return h(
    "article.message",
    { key: messageId, class: isOwn && "own" },
    h(
      "header",
      h("strong", from),
      to && h("span", `to ${to}`),
      answer && h("span", "final answer"),
      h("time", { datetime: at }, clock(at)),
      delivery && h("span.delivery", { "data-is": delivery }, isUnread ? "nothing will read it" : delivery),
    ),
    from === "hydra" && text.length > LONG ? folded(text) : isOwn ? h("p.prose", text) : markdown(text),
  );
}

/** Shows only the first line until it is opened, since a run's instructions would bury the conversation. */
function folded(text) {
  return h("details", h("summary", firstLine(text)), h("p.prose", text));
}

/**
 * Describes the box for a message to `to`. Without a `placeholder` nothing can be sent, and only what was
 * written earlier is still shown.
 */
export function composer(to, placeholder, onSend = () => {}) {
  function submit() {
    if (!placeholder || !draftTo(to).trim() || state.connection !== "live") return;
    send(to);
    onSend();
  }
  function onkeydown(event) {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    submit();
  }
  const oninput = (event) => editDraft(to, event.target.value);
  const box = h("textarea", {
    id: "message",
    rows: 1,
    "aria-label": "Message",
    placeholder,
    value: draftTo(to),
    oninput,
    onkeydown,
  });
  return h(
    ".composer",
    unsentTo(to).map(unsent),
    (placeholder || draftTo(to)) && box,
    placeholder && action("Send", submit, { class: "primary" }),
  );
}

function unsent(message) {
  const { key, text, refusal } = message;
  const waiting = state.connection === "live" ? "Sending" : "To be sent once the connection is back";
  const status = refusal ? withCode(`Not sent. ${refusal}`) : waiting;
  return h(
    ".unsent",
    { key },
    h("span", { class: refusal ? "problem" : "note" }, status),
    h("span.gist", text),
    refusal && h("button", { onclick: () => takeBack(message) }, "Edit"),
  );
}
