// The end of every live screen, side by side.

import { h } from "../dom.js";
import { sessionAddress } from "../routes.js";
import { state } from "../state.js";
import { isSupervised, matching, onOverview, standing, triage } from "../triage.js";
import { count, folderName } from "../words.js";
import { badge, empty, facts, gist } from "./parts.js";
import { smallTimeline } from "./timeline.js";

const LINES = 7;

export function overview() {
  const shown = onOverview(state.sessions, state.filter);
  if (!shown.length) {
    if (state.filter) return empty("No live session matches", "Clear the filter to see them all.");
    return empty("No session is running", "Press ", h("kbd", "n"), ", or run ", h("code", "hydra spawn"), ".");
  }
  const { needy, active } = triage(matching(state.sessions, state.filter));
  const total = needy.length + active.length;
  const working = active.filter((session) => standing(session) === "working").length;
  return h(
    ".overview",
    h("h1", needy.length ? `${count(needy.length, "session needs", "sessions need")} you` : "All is well"),
    facts(
      count(total, "session"),
      working && `${working} working`,
      total > shown.length && `the first ${shown.length} are shown`,
    ),
    h(".cards", shown.map((session) => card(session, needy.includes(session)))),
  );
}

function card(session, needy) {
  const screen = isSupervised(session) ? state.screens.get(session.sessionId) : "Started by hand: no pane.";
  // Blank lines and the rules around an agent's input box would take up most of a card.
  const lines = (screen ?? "").split("\n").filter((line) => /[\p{L}\p{N}]/u.test(line));
  const word = standing(session);
  return h(
    "a.card",
    { key: session.sessionId, href: sessionAddress(session), class: needy && "needy", "data-is": word },
    h("header", h("span.name", session.name), h("span.folder", folderName(session.cwd)), badge(word)),
    h("p.gist", gist(session)),
    h("pre.terminal", { "aria-hidden": "true" }, lines.slice(-LINES).join("\n")),
    smallTimeline(session),
  );
}
