// All that needs a person, whatever the filter says. The title, the list and the Overview count the same.

import { inReasonWords } from "./forms/fields.js";
import { addressOf, sessionAddress } from "./routes.js";
import { state } from "./state.js";
import { runStanding, standing, triage } from "./triage.js";
import { gist } from "./views/parts.js";

/** Each is an `entry`, and none is there twice. */
export function needs() {
  const reported = (state.report?.needsPerson ?? []).filter((item) => !isAboutItsSession(item));
  // The report leaves out a run that ended before its period.
  const runs = [...state.runs.values()].filter(
    (run) => !run.task && ["unresolved", "not_landed"].includes(runStanding(run)),
  );
  const all = [
    ...state.questions.map(sessionOf).filter(Boolean).map(ofSession),
    ...triage(state.sessions).needy.map(ofSession),
    ...state.setUps.filter((setUp) => setUp.failure).map(ofSetUp),
    ...reported.map((item) => ofItem({ ...item, text: inReasonWords(item.text ?? "") }, "needs_you")),
    ...runs.map(ofRun),
  ];
  return [...Map.groupBy(all, (entry) => entry.href).values()].map(([first]) => first);
}

function sessionOf(question) {
  return state.sessions.find((session) => session.sessionId === question.sessionId);
}

/** A task or a run that waits at a session's dialog. That session is listed. */
function isAboutItsSession(item) {
  return /^hydra (questions|attach) /.test(item.next ?? "");
}

export function ofSession(session) {
  const { name, costUsd } = session;
  return {
    session,
    name,
    costUsd,
    href: sessionAddress(session),
    word: standing(session),
    text: gist(session),
  };
}

export function ofRun(run) {
  const { title, topic, costUsd } = run;
  return { run, name: title || topic, costUsd, href: addressOf("run", run.runId), word: runStanding(run) };
}

export function ofSetUp({ key, name, params, failure }) {
  const word = failure ? "failed" : "setting_up";
  return {
    name,
    href: addressOf("set-up", key),
    word,
    text: failure ? inReasonWords(failure) : (params.setup ?? params.cwd),
  };
}

export function ofWorktree({ name, branch, keptFrom }) {
  return { name, word: "kept", href: addressOf("changes", name), text: `from ${keptFrom}, on ${branch}` };
}

/** Of the report, which knows things by their names. */
export function ofItem({ kind, name, title, text, costUsd }, word) {
  const run =
    kind === "run" && [...state.runs.values()].find((each) => [each.name, each.runId].includes(name));
  const session =
    kind === "session" && state.sessions.findLast((each) => [each.name, each.sessionId].includes(name));
  if (run || session) return { ...(run ? ofRun(run) : ofSession(session)), text };
  return {
    name: title || name,
    text,
    costUsd,
    word,
    href: addressOf(kind === "task" ? "board" : kind, name),
  };
}
