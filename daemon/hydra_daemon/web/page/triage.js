// How a session stands, in a word, and who comes first.

const MOST_URGENT_FIRST = ["needs_input", "blocked", "failed", "stalled", "unreachable"];

export function standing(session) {
  if (session.endedAt || ["restarting", "stopping"].includes(session.state)) return session.state;
  if (MOST_URGENT_FIRST.includes(session.activity)) return session.activity;
  return session.state === "running" && session.activity !== "unknown" ? session.activity : session.state;
}

/** Within a group the order holds still, so that nothing moves from under the pointer without cause. */
export function triage(sessions) {
  const urgency = (session) => MOST_URGENT_FIRST.indexOf(standing(session));
  const calm = sessions.filter((session) => urgency(session) < 0);
  return {
    needy: sessions.filter((session) => urgency(session) >= 0).sort((a, b) => urgency(a) - urgency(b)),
    active: calm.filter((session) => !session.endedAt),
    ended: calm.filter((session) => session.endedAt).sort((a, b) => b.endedAt.localeCompare(a.endedAt)),
  };
}

export function matching(sessions, filter) {
  const known = [
    "name",
    "sessionId",
    "role",
    "agent",
    "cwd",
    "description",
    "state",
    "branch",
    "run",
    "task",
  ];
  return sessions.filter((session) =>
    mentions([standing(session), ...known.map((each) => session[each])], filter),
  );
}

/** Every word of the filter, somewhere. */
export function mentions(words, filter) {
  const plain = (text) => text.toLowerCase().replaceAll("_", " ");
  const text = plain(words.join(" "));
  return plain(filter)
    .split(/\s+/)
    .every((word) => text.includes(word));
}

/** Of a run's live sessions, the one that says most about it. */
export function foremost(sessions = []) {
  const { needy, active } = triage(sessions.filter((session) => !session.endedAt));
  return needy[0] ?? active.find((session) => session.activity === "working") ?? active[0];
}

/** Of a run in brief, or in full. */
export function runStanding(run) {
  if (run.landed && !run.task) return "landed"; // a task's is then only on its plan's branch
  if (run.refused || run.refusal) return "not_landed";
  return run.outcome ?? (run.phase === "setting_up" ? run.phase : run.waitingOn ? "waiting" : "running");
}

/** Those whose screens the overview shows. Each costs a call to tmux. */
export function onOverview(sessions, filter) {
  const { needy, active } = triage(matching(sessions, filter));
  return [...needy, ...active].slice(0, 24);
}

export function isSupervised(session) {
  return session.restartsLeft !== null;
}
