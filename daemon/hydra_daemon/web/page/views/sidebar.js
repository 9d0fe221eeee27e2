// Every session and run, those that need a person first. One flat list, so that a row survives a move.

import { h } from "../dom.js";
import { runAddress, sessionAddress } from "../routes.js";
import { changed, state } from "../state.js";
import { matching, mentions, standing, triage } from "../triage.js";
import { firstLine, folderName } from "../words.js";
import { badge, gist } from "./parts.js";
import { progress } from "./run.js";

const RECENT_RUNS = 3;

export function sidebar() {
  const { needy, active, ended } = triage(matching(state.sessions, state.filter));
  const runs = [...state.runs.values()]
    .filter((run) => mentions([run.protocol, run.topic, run.cwd], state.filter))
    .sort((a, b) => Boolean(a.outcome) - Boolean(b.outcome) || b.seq - a.seq);
  const olderRuns = runs.splice(runs.filter((run) => !run.outcome).length + RECENT_RUNS);
  return h(
    "nav",
    { "aria-label": "Sessions and runs" },
    h("input", {
      id: "filter",
      type: "search",
      placeholder: "Filter",
      "aria-label": "Filter",
      value: state.filter,
      oninput: (event) => changed({ filter: event.target.value }),
      onkeydown: (event) => event.key === "Enter" && document.querySelector("nav a.row.item")?.click(),
    }),
    h("a.row.home", link("#/", !state.route.session && !state.route.run), "Overview"),
    group("Needs you", needy.map(sessionRow)),
    group("Active", active.map(sessionRow)),
    group("Runs", runs.map(runRow)),
    past(ended, olderRuns),
    !needy.length && !active.length && !state.filter && h("p.note", "No session is running."),
  );
}

function group(title, rows) {
  return rows.length > 0 && [h("h2", { key: title }, title, h("span.count", rows.length)), rows];
}

function past(sessions, runs) {
  const total = sessions.length + runs.length;
  const open = state.showEnded || Boolean(state.filter);
  const toggle = { "aria-expanded": String(open), onclick: () => changed({ showEnded: !state.showEnded }) };
  return (
    total > 0 && [
      h("h2", { key: "Ended" }, h("button.fold", toggle, "Ended", h("span.count", total))),
      open && [sessions.map(sessionRow), runs.map(runRow)],
    ]
  );
}

function link(href, current) {
  return { href, "aria-current": current && "page" };
}

function sessionRow(session) {
  const id = session.sessionId;
  return h(
    "a.row.item",
    { key: id, ...link(sessionAddress(session), id === state.route.session) },
    h("span.name", session.name),
    badge(standing(session)),
    h("span.gist", [folderName(session.cwd), gist(session)].filter(Boolean).join(" · ")),
  );
}

function runRow(run) {
  return h(
    "a.row.item",
    { key: run.runId, ...link(runAddress(run), run.runId === state.route.run) },
    h("span.name", firstLine(run.topic)),
    badge(run.outcome ?? "running"),
    h("span.gist", `${run.protocol} · ${progress(run)}`),
  );
}
