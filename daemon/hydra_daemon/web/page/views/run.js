// One run: how far it is, who takes part, and its transcript.

import { cancelRun } from "../actions.js";
import { h } from "../dom.js";
import { sessionAddress } from "../routes.js";
import { state } from "../state.js";
import { standing } from "../triage.js";
import { count, duration, firstLine, label } from "../words.js";
import { action, badge, excerpt, facts } from "./parts.js";

export function progress(run) {
  return run.outcome ? count(run.turns.length, "turn") : `round ${run.round} of ${run.rounds}`;
}

export function runView(run) {
  const checksAfter = (turn) => run.checks.filter((each) => each.afterTurn === turn).map(check);
  return [
    heading(run),
    h(".steps", { role: "list", "aria-label": "Progress" }, run.turns.map(step), !run.outcome && present(run)),
    h(
      ".transcript.panel",
      { "data-follow": !run.outcome, tabindex: 0, role: "log", "aria-label": "Transcript" },
      run.topic !== firstLine(run.topic) && entry([h("strong", "Topic")], h("p.prose", run.topic)),
      checksAfter(0),
      run.turns.map((each) => [turn(each), checksAfter(each.turn)]),
      run.outcome ? ending(run) : h("p.note", run.actor ? `Waiting for the ${run.actor}.` : label(run.phase)),
    ),
  ];
}

function heading(run) {
  return h(
    "header.heading",
    h(".title", h("h1", firstLine(run.topic)), badge(run.outcome ?? "running")),
    h(".buttons", !run.outcome && action("Cancel run", () => cancelRun(run), { id: "end" })),
    facts(
      `${run.protocol} ${run.runId}`,
      progress(run),
      duration(run.startedAt, run.endedAt),
      run.cwd,
      run.branch,
      run.tokens && count(run.tokens, "token"),
    ),
    h(".cast", Object.entries(run.participants).map(([role, name]) => participant(run, role, name))),
  );
}

/** By its thread too, since a later session may have taken the name. */
function participant(run, role, name) {
  const session = state.sessions.findLast((each) => each.name === name && each.threadId === run.threadId);
  const text = [h("span.folder", role), h("span.name", name)];
  return session ? h("a", { href: sessionAddress(session) }, text, badge(standing(session))) : h("span", text);
}

function step({ role, verdict }) {
  const text = verdict ? `${role}: ${label(verdict)}` : role;
  return h("span", { role: "listitem", "data-is": verdict ?? "taken" }, text);
}

function present(run) {
  return h("span", { role: "listitem", "data-is": "running", "aria-current": "step" }, label(run.phase));
}

function entry(header, ...body) {
  return h("article.message", h("header", header), body);
}

function turn({ role, phase, round, verdict, content }) {
  const header = [h("strong", role), h("span", `round ${round} · ${label(phase)}`), verdict && badge(verdict)];
  return entry(header, h("p.prose", content));
}

function check({ passed, result, output }) {
  const header = [h("strong", "check"), h("span", result), badge(passed ? "passed" : "failed")];
  return entry(header, excerpt("End of its output", output));
}

function ending(run) {
  const denials = run.denials.map(({ role, tool, input }) => `${role}: ${tool} ${input}`);
  const passage = (title, text) => text && [h("h3", title), h("p.prose", text)];
  return h(
    ".callout",
    h(".title", badge(run.outcome), h("p.prose", run.reason)),
    passage("Summary", run.summary),
    passage("Open findings", run.findings),
    excerpt("Changes", run.diffstat),
    excerpt("Not committed", run.uncommitted.join("\n")),
    excerpt("Refused, since nobody was there to ask", denials.join("\n")),
  );
}
