// Small pieces that several views share.

import { h } from "../dom.js";
import { reasonWithFieldLabels } from "../forms/fields.js";
import { state } from "../state.js";
import { label } from "../words.js";

export function badge(word) {
  return h("span.badge", { "data-is": word }, label(word));
}

/** Describes a button that is disabled while the daemon is not connected. */
export function action(text, onclick, props = {}) {
  const disabled = state.connection !== "live";
  return h("button", { key: text, type: "button", onclick: () => onclick(), disabled, ...props }, text);
}

/** Describes a line of short facts, without the empty ones. */
export function facts(...items) {
  return h(
    "p.facts",
    items.filter(Boolean).map((item) => h("span", item)),
  );
}

export function empty(heading, ...text) {
  return h(".empty", h("h2", heading), h("p", text));
}

export function excerpt(heading, text) {
  return text?.trim() && h("section.excerpt", h("h3", heading), h("pre.terminal", { tabindex: 0 }, text));
}

/** Sets what stands between backticks as code. */
export function withCode(text) {
  return text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));
}

/** Describes a reason or a refusal. Its lines after the first are, as a rule, some command's output. */
export function reasonView(text) {
  const [first, ...rest] = reasonWithFieldLabels(text).split("\n");
  return [
    h("p.prose", withCode(first)),
    rest.length > 0 && h("pre.terminal", { tabindex: 0 }, rest.join("\n")),
  ];
}

/** Returns what a session is doing, or why it no longer is. */
export function statusLine(session) {
  if (session.endedAt || session.state === "restarting") return session.lastExit?.reason;
  if (session.state === "unreachable" && !session.activityDetail) return "it has no bridge, so messages wait";
  return session.activityDetail ?? session.description;
}
