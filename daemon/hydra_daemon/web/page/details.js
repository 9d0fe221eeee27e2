// Fetches what only the open view shows, such as a screen or a diff, into `state.detail`.

import { selectedTask } from "./board/editing.js";
import { Lost, request, requestAll } from "./connection.js";
import { sessionAddress } from "./routes.js";
import { changed, openSession, state } from "./state.js";
import { isSupervised, onOverview } from "./triage.js";

const FETCHERS = {
  overview: fetchScreens,
  session: fetchSession,
  run: fetchRun,
  board: fetchHistory,
  "set-up": followSetUp,
  changes: fetchChanges,
};

export async function fetchDetail() {
  const { route, detail } = state;
  if (document.hidden) return;
  try {
    await FETCHERS[route.view]?.(route, detail);
    detail.problem = null;
  } catch (error) {
    if (!(error instanceof Lost)) detail.problem = error.message;
  }
  changed();
}

/** Fetches `detail[name]` again only once what it depends on has changed. */
async function fetchIfChanged(detail, name, inputs, fetch) {
  const basis = JSON.stringify(inputs);
  if (detail[`${name} of`] === basis) return;
  detail[name] = await fetch();
  detail[`${name} of`] = basis;
}

async function fetchScreens(route) {
  for (const session of onOverview(state.sessions, state.filter).filter(isSupervised)) {
    if (state.route !== route) return;
    await fetchScreen(session, 0).catch(() => {}); // The session's own page says what went wrong.
    changed();
  }
}

async function fetchScreen({ sessionId }, history) {
  const lines = await request("output", { name: sessionId, history });
  // The same lines stay the same object, and are not drawn again.
  if (JSON.stringify(lines) !== JSON.stringify(state.screens.get(sessionId)))
    state.screens.set(sessionId, lines);
}

async function fetchSession({ tab, life, id: name }, detail) {
  const session = openSession();
  if (!session) return;
  if (tab === "screen") await fetchScreen(session, 200);
  if (tab === "stderr") detail.stderr = await request("output", { name, stderr: true });
  if (tab === "thread") await fetchThread(name, detail);
  if (tab === "why") {
    const inputs = [session.state, session.life, session.activityDetail, session.lastExit];
    await fetchIfChanged(detail, "report", inputs, () => request("postmortem", { name, life }));
  }
}

/** Fetches the thread again from the first message whose delivery may still change. */
async function fetchThread(name, detail) {
  const known = detail.thread ?? [];
  const open = known.findIndex((message) => !message.final);
  const settled = open < 0 ? known : known.slice(0, open);
  detail.thread = [...settled, ...(await requestAll("thread", { name, answers: true }, settled.at(-1)?.seq))];
}

async function fetchRun({ id }, detail) {
  const brief = state.runs.get(id);
  await fetchIfChanged(detail, "run", brief?.outcome ? brief : Date.now(), () =>
    request("runs", { runId: id }),
  );
  const { outcome, commit, runId } = detail.run;
  changed();
  if (outcome && commit)
    await fetchIfChanged(detail, "changes", commit, () => request("diff", { name: runId }));
}

/** Fetches the diff, and again while the work may be changing, so that what is landed is what was read. */
async function fetchChanges({ id }, detail) {
  const session = state.sessions.find((each) => each.sessionId === id);
  const isAtWork = session ? !session.endedAt : state.board?.tasks.get(id)?.status === "running";
  const inputs = [
    session?.state,
    session?.activitySince,
    state.board?.revision,
    isAtWork && Math.floor(Date.now() / 5000),
  ];
  await fetchIfChanged(detail, "outline", inputs, () => request("diff", { name: id, stat: true }));
  changed();
  const { base, commit } = detail.outline;
  await fetchIfChanged(detail, "changes", [base, commit], () => request("diff", { name: id }));
}

async function fetchHistory(_, detail) {
  const task = selectedTask();
  if (task?.revision)
    await fetchIfChanged(detail, "history", task.revision, () =>
      request("task-history", { task: task.taskId }),
    );
}

/** Goes on to the session's page once its set-up has made the session. */
async function followSetUp(route, detail) {
  const { sessionId } = await request("check-key", { key: route.id });
  if (sessionId && state.route === route) location.replace(sessionAddress({ sessionId }));
  detail.hasNoSession = !sessionId && !state.setUps.some((each) => each.key === route.id);
}
