// Reads and makes the page's addresses: #/, #/list, #/board/TASK, #/session/ID/TAB/LIFE, #/run/ID,
// #/set-up/KEY and #/changes/NAME.

import { changed, state } from "./state.js";

export const TABS = { screen: "Screen", thread: "Thread", why: "Post-mortem", stderr: "Stderr" };

const VIEWS = ["list", "board", "session", "run", "set-up", "changes"];

export function currentRoute() {
  const [, view, id, tab, life] = location.hash.split("/");
  if (!VIEWS.includes(view)) return { view: "overview" };
  if (view !== "session") return { view, id: id && decoded(id) };
  return { view, id, tab: Object.hasOwn(TABS, tab) ? tab : "screen", life: life ? Number(life) : null };
}

function decoded(text) {
  return new URLSearchParams(`id=${text}`).get("id"); // Unlike decodeURIComponent, this never throws.
}

export function followAddress() {
  const route = currentRoute();
  if (JSON.stringify(route) === JSON.stringify(state.route)) return;
  if (route.view === "session") state.visited.add(route.id);
  changed({ route, detail: {} });
}

/** Goes to the address at once, without waiting for the `hashchange` event. */
export function go(address) {
  location.hash = address;
  followAddress();
}

export function addressOf(view, id) {
  return id ? `#/${view}/${encodeURIComponent(id)}` : `#/${view}`;
}

export function sessionAddress(session, tab = session.state === "failed" ? "why" : "screen", life = null) {
  return `#/session/${session.sessionId}/${tab}${life === null ? "" : `/${life}`}`;
}
