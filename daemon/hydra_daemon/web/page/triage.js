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
  const words = (session) => [session.name, session.role, session.cwd, session.description];
  return sessions.filter((session) => mentions(words(session), filter));
}

export function mentions(words, filter) {
  return words.join(" ").toLowerCase().includes(filter.trim().toLowerCase());
}

/** Those whose screens the overview shows. Each costs a call to tmux. */
export function onOverview(sessions, filter) {
  const { needy, active } = triage(matching(sessions, filter));
  return [...needy, ...active].slice(0, 24);
}

export function isSupervised(session) {
  return session.restartsLeft !== null;
}
