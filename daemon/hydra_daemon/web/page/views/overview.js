// The report, and the end of every live screen.

import { h, memo } from "../dom.js";
import { sessionAddress } from "../routes.js";
import { state } from "../state.js";
import { isSupervised, matching, onOverview, sessionStatus, triage } from "../triage.js";
import { folderName } from "../words.js";
import { badge, empty, statusLine } from "./parts.js";
import { report } from "./report.js";
import { coloured } from "./terminal.js";
import { smallTimeline } from "./timeline.js";

const LINES = 7;

export function overview() {
  return [report(), screens()];
}

function screens() {
  const shown = onOverview(state.sessions, state.filter);
  if (!shown.length && state.filter)
    return empty("No live session matches", "Clear the filter to see them all.");
  if (!shown.length)
    return empty(
      "No session is running",
      "Plan a night's work on ",
      h("a", { href: "#/board" }, "the board"),
      ", or press New session.",
    );
  const { urgent, active } = triage(matching(state.sessions, state.filter));
  const total = urgent.length + active.length;
  return h(
    "section.report",
    { key: "screens" },
    h(
      "h2",
      "Screens",
      h("span.count", total > shown.length ? `the first ${shown.length} of ${total}` : total),
    ),
    h(
      ".cards",
      shown.map((session) => card(session, urgent.includes(session))),
    ),
  );
}

function card(session, urgent) {
  const screen = state.screens.get(session.sessionId);
  const word = sessionStatus(session);
  const ending = () =>
    h(
      "pre.terminal.dark",
      { "aria-hidden": "true" },
      isSupervised(session) ? lastLines(screen) : "Started by hand: no pane.",
    );
  return h(
    "a.card",
    { key: session.sessionId, href: sessionAddress(session), class: urgent && "needy", "data-is": word },
    h("header", h("span.name", session.name), h("span.folder", folderName(session.cwd)), badge(word)),
    h("p.gist", statusLine(session)),
    memo("pre", "screen", [screen], ending),
    smallTimeline(session),
  );
}

/** Returns the screen's last lines with words. Blank lines and an input box's rules would fill a card. */
function lastLines(screen = []) {
  return coloured(screen.filter((line) => line.some(({ text }) => /[\p{L}\p{N}]/u.test(text))).slice(-LINES));
}
