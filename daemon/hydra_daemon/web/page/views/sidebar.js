// Lists every session and run, with what needs a person first. It is one flat list, so that a row keeps its
// element when it moves to another group.

import { h } from "../dom.js";
import { needs, runEntry, sessionEntry, setUpEntry, worktreeEntry } from "../needs.js";
import { changed, state } from "../state.js";
import { matching, mentions, triage } from "../triage.js";
import { clock, cost, firstLine, folderName } from "../words.js";
import { badge } from "./parts.js";

const RECENT_RUNS = 3;
const MOST_ENDED = 300;

export function sidebar() {
  const waiting = needs();
  const taken = new Set(waiting.map((entry) => entry.href));
  const others = (entries) => entries.filter((entry) => !taken.has(entry.href) && matches(entry));
  const { active, ended } = triage(state.sessions);
  const runs = [...state.runs.values()].sort(
    (a, b) => Boolean(a.outcome) - Boolean(b.outcome) || b.seq - a.seq,
  );
  const recent = runs.filter((run) => !run.outcome).length + RECENT_RUNS;
  const isRecent = (run, index) => index < recent || run.runId === state.route.id;
  // A session that a person has had open does not vanish as it ends.
  const wasVisited = (session) => state.visited.has(session.sessionId);
  const urgent = mentions(["needs you"], state.filter) ? waiting : waiting.filter(matches);
  return h(
    "nav",
    { "aria-label": "Sessions and runs" },
    filter(),
    group("Needs you", urgent),
    urgent.length < waiting.length &&
      h("p.note.problem", `The filter hides ${waiting.length - urgent.length} of what needs you.`),
    group("Active", others([...state.setUps.map(setUpEntry), ...active.map(sessionEntry)])),
    group("Just ended", others(ended.filter(wasVisited).map(sessionEntry))),
    group("Runs", others(runs.filter(isRecent).map(runEntry))),
    group("Kept worktrees", others(state.keptWorktrees.map(worktreeEntry))),
    endedGroup(
      others([
        ...ended.filter((each) => !wasVisited(each)).map(sessionEntry),
        ...runs.filter((run, index) => !isRecent(run, index)).map(runEntry),
      ]),
    ),
    !waiting.length && !active.length && !state.filter && h("p.note", "No session is running."),
  );
}

function filter() {
  return h("input", {
    id: "filter",
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter",
    value: state.filter,
    oninput: (event) => changed({ filter: event.target.value }),
    onkeydown: (event) => event.key === "Enter" && document.querySelector("nav a.row")?.click(),
  });
}

function matches({ session, run, name, word, text }) {
  if (!state.filter) return true;
  if (session) return matching([session], state.filter).length > 0;
  const ofTheRun = ["runId", "name", "topic", "branch", "protocol", "task", "outcome"].map(
    (each) => run?.[each],
  );
  return mentions([name, word, text, ...ofTheRun], state.filter);
}

function group(title, entries) {
  return (
    entries.length > 0 && [h("h2", { key: title }, title, h("span.count", entries.length)), entries.map(row)]
  );
}

function endedGroup(entries) {
  const open = state.showEnded || Boolean(state.filter);
  const toggle = { "aria-expanded": String(open), onclick: () => changed({ showEnded: !state.showEnded }) };
  return (
    entries.length > 0 && [
      h("h2", { key: "Ended" }, h("button.fold", toggle, "Ended", h("span.count", entries.length))),
      open && entries.slice(0, MOST_ENDED).map(row),
      open && entries.length > MOST_ENDED && h("p.note", "The filter finds the rest."),
    ]
  );
}

function row(entry) {
  const key = entry.href.split("/")[2];
  const current = key === encodeURIComponent(state.route.id) && "page";
  const about = details(entry).filter(Boolean).join(" · ");
  return h(
    "a.row",
    { key, href: entry.href, "aria-current": current },
    h("span.name", entry.name),
    badge(entry.word),
    h("span.gist", about),
  );
}

function details({ session, run, text }) {
  if (session) return [folderName(session.cwd), session.endedAt && clock(session.endedAt), text];
  if (!run) return [text && firstLine(text)];
  return [
    run.name,
    run.endedAt ? clock(run.endedAt) : `round ${run.round} of ${run.rounds}`,
    cost(run),
  ];
}
