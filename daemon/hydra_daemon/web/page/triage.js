// Sums up a session or a run in one word, sorts sessions by how much they need a person, and filters them.

const MOST_URGENT_FIRST = ["needs_input", "blocked", "failed", "stalled", "unreachable"];

/** Returns the session's state or its activity, whichever says more. */
export function sessionStatus(session) {
  if (session.endedAt || ["restarting", "stopping"].includes(session.state)) return session.state;
  if (MOST_URGENT_FIRST.includes(session.activity)) return session.activity;
  return session.state === "running" && session.activity !== "unknown" ? session.activity : session.state;
}

/**
 * Divides sessions into those that need a person, the active and the ended. Within a group the order holds
 * still, so that nothing moves from under the pointer without cause.
 */
export function triage(sessions) {
  const urgency = (session) => MOST_URGENT_FIRST.indexOf(sessionStatus(session));
  const calm = sessions.filter((session) => urgency(session) < 0);
  return {
    urgent: sessions.filter((session) => urgency(session) >= 0).sort((a, b) => urgency(a) - urgency(b)),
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
    mentions([sessionStatus(session), ...known.map((each) => session[each])], filter),
  );
}

/** Returns whether every word of the filter is somewhere in `words`. */
export function mentions(words, filter) {
  const plain = (text) => text.toLowerCase().replaceAll("_", " ");
  const text = plain(words.join(" "));
  return plain(filter)
    .split(/\s+/)
    .every((word) => text.includes(word));
}

/** Returns the live session that says most about a run: one that needs a person, or else one that works. */
export function mostRelevant(sessions = []) {
  const { urgent, active } = triage(sessions.filter((session) => !session.endedAt));
  return urgent[0] ?? active.find((session) => session.activity === "working") ?? active[0];
}

/** Returns one word for how a run stands. The run may be in brief or in full. */
export function runStatus(run) {
  if (run.landed && !run.task) return "landed"; // A task's run lands only on its plan's branch.
  if (run.refused || run.refusal) return "not_landed";
  if (run.outcome) return run.outcome;
  if (run.phase === "setting_up") return run.phase;
  return run.waitingOn ? "waiting" : "running";
}

/** Returns the sessions whose screens the overview shows. They are few, since each costs a call to tmux. */
export function onOverview(sessions, filter) {
  const { urgent, active } = triage(matching(sessions, filter));
  return [...urgent, ...active].slice(0, 24);
}

export function isSupervised(session) {
  return session.restartsLeft !== null;
}
