// Addresses: #/, #/session/ID/TAB/LIFE and #/run/ID.

export const TABS = { screen: "Screen", thread: "Thread", why: "Post-mortem" };

export function currentRoute() {
  const [, kind, id, tab, life] = location.hash.split("/");
  if (kind === "run") return { run: id };
  if (kind !== "session") return {};
  return { session: id, tab: Object.hasOwn(TABS, tab) ? tab : "screen", life: life ? Number(life) : null };
}

export function sessionAddress(session, tab = session.state === "failed" ? "why" : "screen", life = null) {
  return `#/session/${session.sessionId}/${tab}${life === null ? "" : `/${life}`}`;
}

export function runAddress(run) {
  return `#/run/${run.runId}`;
}
