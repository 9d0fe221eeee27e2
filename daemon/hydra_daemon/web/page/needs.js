// Lists all that needs a person, whatever the filter says, so that the title, the sidebar and the Overview
// count the same.
//
// An entry is what one row of a list shows: a `name`, an `href`, a status `word`, and perhaps a `text`, a
// `costUsd` and its `session` or `run`.

import { reasonWithFieldLabels } from "./forms/fields.js";
import { addressOf, sessionAddress } from "./routes.js";
import { state } from "./state.js";
import { runStatus, sessionStatus, triage } from "./triage.js";
import { statusLine } from "./views/parts.js";

/** Returns an entry for each thing that needs a person, and none twice. */
export function needs() {
  const reported = (state.report?.needsPerson ?? []).filter((item) => !isAboutItsSession(item));
  // The report leaves out a run that ended before its period.
  const runs = [...state.runs.values()].filter(
    (run) => !run.task && ["unresolved", "not_landed"].includes(runStatus(run)),
  );
  const all = [
    ...state.questions.map(sessionOf).filter(Boolean).map(sessionEntry),
    ...triage(state.sessions).urgent.map(sessionEntry),
    ...state.setUps.filter((setUp) => setUp.failure).map(setUpEntry),
    ...reported.map((item) =>
      reportEntry({ ...item, text: reasonWithFieldLabels(item.text ?? "") }, "needs_you"),
    ),
    ...runs.map(runEntry),
  ];
  return [...Map.groupBy(all, (entry) => entry.href).values()].map(([first]) => first);
}

function sessionOf(question) {
  return state.sessions.find((session) => session.sessionId === question.sessionId);
}

/** Returns whether the item is a task or a run that waits at a session's dialog. That session is listed. */
function isAboutItsSession(item) {
  return /^hydra (questions|attach) /.test(item.next ?? "");
}

export function sessionEntry(session) {
  const { name, costUsd } = session;
  return {
    session,
    name,
    costUsd,
    href: sessionAddress(session),
    word: sessionStatus(session),
    text: statusLine(session),
  };
}

export function runEntry(run) {
  const { title, topic, costUsd } = run;
  return { run, name: title || topic, costUsd, href: addressOf("run", run.runId), word: runStatus(run) };
}

export function setUpEntry({ key, name, params, failure }) {
  const word = failure ? "failed" : "setting_up";
  return {
    name,
    href: addressOf("set-up", key),
    word,
    text: failure ? reasonWithFieldLabels(failure) : (params.setup ?? params.cwd),
  };
}

export function worktreeEntry({ name, branch, keptFrom }) {
  return { name, word: "kept", href: addressOf("changes", name), text: `from ${keptFrom}, on ${branch}` };
}

/** Returns the entry for an item of the report, which knows runs and sessions by their names. */
export function reportEntry({ kind, name, title, text, costUsd }, word) {
  const run =
    kind === "run" && [...state.runs.values()].find((each) => [each.name, each.runId].includes(name));
  const session =
    kind === "session" && state.sessions.findLast((each) => [each.name, each.sessionId].includes(name));
  if (run || session) return { ...(run ? runEntry(run) : sessionEntry(session)), text };
  return {
    name: title || name,
    text,
    costUsd,
    word,
    href: addressOf(kind === "task" ? "board" : kind, name),
  };
}
