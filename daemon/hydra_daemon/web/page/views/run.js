// One run: its result once it has one, how far it is, who takes part, and its transcript.

import { h } from "../dom.js";
import { cancelRun } from "../forms/runs.js";
import { stopTask } from "../forms/tasks.js";
import { addressOf, sessionAddress } from "../routes.js";
import { state } from "../state.js";
import { runStatus, sessionStatus } from "../triage.js";
import { clock, cost, count, duration, firstLine, label } from "../words.js";
import { markdown } from "./markdown.js";
import { action, badge, excerpt, facts, withCode } from "./parts.js";
import { questions } from "./questions.js";
import { result } from "./result.js";
import { composer } from "./thread.js";

export function runView(run) {
  const checksAfter = (turn) => run.checks.filter((each) => each.afterTurn === turn).map(check);
  const names = Object.values(run.participants);
  const hasBegun = names.length > 0;
  return [
    heading(run),
    run.outcome && [composer(run.runId), result(run), h("h2", "Transcript")],
    h(
      ".steps",
      { role: "list", "aria-label": "Progress" },
      run.turns.map(step),
      !run.outcome && currentStep(run),
    ),
    h(
      ".transcript",
      { role: "log", "aria-label": "Transcript" },
      run.topic !== firstLine(run.topic) && entry([h("strong", "Topic")], h("p.prose", run.topic)),
      checksAfter(0),
      run.turns.map((each) => [turn(each), checksAfter(each.turn)]),
      !run.outcome && h("p.note", withCode(waitingFor(run))),
    ),
    // At the end, since that is what is in view while the page follows the run.
    !run.outcome && questions((question) => names.includes(question.session)),
    !run.outcome && composer(run.runId, hasBegun && "Add to the topic, for every role"),
  ];
}

function waitingFor(run) {
  if (run.phase === "setting_up") return "Its worktree is being set up. That goes on if you leave.";
  if (run.waitingOn) return `Held up: ${run.waitingOn}.`;
  return run.actor ? `Waiting for the ${run.actor}.` : label(run.phase);
}

function heading(run) {
  const ending = run.task
    ? ["Stop its task", () => stopTask({ taskId: run.task, name: run.task })]
    : ["Cancel run", () => cancelRun(run)];
  return h(
    "header.heading",
    h(".title", h("h1", firstLine(run.topic)), badge(runStatus(run))),
    h(".buttons", !run.outcome && action(...ending, { id: "end" })),
    facts(
      run.task ? h("a", { href: addressOf("board", run.task) }, `task ${run.task}`) : run.name,
      `${run.protocol} ${run.runId}`,
      run.outcome ? count(run.turns.length, "turn") : `round ${run.round} of ${run.rounds}`,
      `${clock(run.startedAt)}, for ${duration(run.startedAt, run.endedAt)}`,
      run.branch ?? run.cwd,
      !run.outcome && cost(run),
    ),
    h(
      ".cast",
      Object.entries(run.participants).map(([role, name]) => participant(run, role, name)),
    ),
  );
}

/** Describes a role's session. It is found by its thread too, since a later session may have its name. */
function participant(run, role, name) {
  const session = state.sessions.findLast((each) => each.name === name && each.threadId === run.threadId);
  const text = [h("span.folder", role), h("span.name", name)];
  return session
    ? h("a", { href: sessionAddress(session) }, text, badge(sessionStatus(session)))
    : h("span", text);
}

function step({ role, verdict }) {
  const text = verdict ? `${role}: ${label(verdict)}` : role;
  return h("span", { role: "listitem", "data-is": verdict ?? "taken" }, text);
}

function currentStep(run) {
  return h("span", { role: "listitem", "data-is": "running", "aria-current": "step" }, label(run.phase));
}

function entry(header, ...body) {
  return h("article.message", h("header", header), body);
}

function turn({ role, phase, round, verdict, content }) {
  const header = [
    h("strong", role),
    h("span", `round ${round} · ${label(phase)}`),
    verdict && badge(verdict),
  ];
  return entry(header, markdown(content));
}

function check({ of, passed, result, output }) {
  const header = [h("strong", of), h("span", result), badge(passed ? "passed" : "failed")];
  return entry(header, excerpt("End of its output", output));
}
