// Keeps the state in step with the daemon. An event only says that something is worth asking for again,
// so there is one way to learn each fact, and nothing to replay after a lost connection.

import { Lost, request, requestAll } from "./connection.js";
import { changed, openSession, state, toast } from "./state.js";
import { isSupervised, onOverview } from "./triage.js";

const SHORTEST_PAUSE = 100;

/** Runs a job every so often while the tab is seen, and sooner when woken. Never twice at once. */
function repeat(interval, job) {
  let wake = () => {};
  (async () => {
    for (;;) {
      const woken = new Promise((resolve) => (wake = resolve));
      try {
        if (state.connection === "live") await job();
      } catch (error) {
        if (!(error instanceof Lost)) toast(error.message);
      }
      await sleep(SHORTEST_PAUSE);
      await (document.hidden ? woken : Promise.race([woken, sleep(interval())]));
    }
  })();
  return () => wake();
}

function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

let allRunsStale = true;
const staleRuns = new Set();

const wakeLists = repeat(() => 2000, fetchLists);
const wakeView = repeat(() => (state.route.session ? 700 : 2000), fetchView);

export function refresh() {
  wakeLists();
  wakeView();
}

export function onOpen() {
  allRunsStale = true;
  request("subscribe").catch(() => {}); // a loss is dealt with where it is seen
  changed({ connection: "live" });
  refresh();
}

export function onEvent(event) {
  if (event.run) staleRuns.add(event.run);
  wakeLists();
  if (event.sessionId && event.sessionId === state.route.session) wakeView();
}

async function fetchLists() {
  const sessions = await request("list", { ended: true });
  await Promise.all([fetchRuns(), ...sessions.map(fetchExits)]);
  const ids = new Set(sessions.map((session) => session.sessionId));
  for (const known of [state.exits, state.screens, state.drafts]) {
    for (const id of known.keys()) if (!ids.has(id)) known.delete(id);
  }
  if (sessions.length !== state.sessions.length) wakeView();
  changed({ sessions, loaded: true });
}

async function fetchRuns() {
  const stale = [...staleRuns];
  staleRuns.clear();
  if (allRunsStale) {
    state.runs = new Map((await requestAll("runs", {})).map((run) => [run.runId, run]));
    allRunsStale = false;
  }
  for (const runId of stale) state.runs.set(runId, await request("runs", { runId }));
}

async function fetchExits({ sessionId, lastExit }) {
  const known = state.exits.get(sessionId)?.at(-1);
  if (!lastExit || (known?.life === lastExit.life && known.reason === lastExit.reason)) return;
  // It may have been removed since it was listed.
  const exits = lastExit.life ? await request("why", { name: sessionId }).catch(() => []) : [lastExit];
  state.exits.set(sessionId, exits);
}

async function fetchView() {
  const { route, detail } = state;
  const session = openSession();
  if (document.hidden || route.run) return;
  if (!route.session) return fetchOverview();
  if (!session) return;
  try {
    if (route.tab === "thread") await fetchThread(session, detail);
    else if (route.tab === "why") await fetchReport(session, route.life, detail);
    else await fetchScreen(session, 200);
    detail.problem = null;
  } catch (error) {
    if (!(error instanceof Lost)) detail.problem = error.message;
  }
  changed();
}

async function fetchOverview() {
  for (const session of onOverview(state.sessions, state.filter).filter(isSupervised)) {
    if (state.route.session || state.route.run) return;
    await fetchScreen(session, 0).catch(() => {}); // the session's own page says what went wrong
    changed();
  }
}

async function fetchScreen({ sessionId }, history) {
  state.screens.set(sessionId, (await request("peek", { name: sessionId, history })).screen);
}

/** From the first message whose delivery may still change. */
async function fetchThread({ sessionId }, detail) {
  const known = detail.thread ?? [];
  const open = known.findIndex((message) => !message.final);
  const settled = open < 0 ? known : known.slice(0, open);
  detail.thread = [...settled, ...(await requestAll("thread", { name: sessionId }, settled.at(-1)?.seq))];
}

async function fetchReport(session, life, detail) {
  const basis = JSON.stringify([session.state, session.life, session.activityDetail, session.lastExit]);
  if (detail.basis === basis) return;
  detail.report = await request("postmortem", { name: session.sessionId, life });
  detail.basis = basis;
}
