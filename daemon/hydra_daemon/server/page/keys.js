// Single-key shortcuts. All that they do can also be reached with Tab and Enter.

import * as actions from "./actions.js";
import { openDialog } from "./dialogs.js";
import { h } from "./dom.js";
import { sessionAddress } from "./routes.js";
import { openRun, openSession, state } from "./state.js";

const withSession = (action) => () => openSession() && action(openSession());
const showTab = (tab) => withSession((session) => (location.hash = sessionAddress(session, tab)));

const KEYS = {
  j: ["Next in the list", () => step(1)],
  k: ["Previous in the list", () => step(-1)],
  o: ["Overview", () => (location.hash = "#/")],
  "/": ["Filter", () => document.querySelector("#filter").focus()],
  1: ["Screen", showTab("screen")],
  2: ["Thread", showTab("thread")],
  3: ["Post-mortem", showTab("why")],
  m: ["Write a message", () => document.querySelector("#message")?.focus()],
  a: ["Copy the attach command", withSession(actions.copyAttach)],
  r: ["Respawn", withSession(actions.respawn)],
  x: ["Stop, remove, or cancel a run", end],
  n: ["New session", actions.spawn],
  N: ["New run", actions.startRun],
  "?": ["These keys", showKeys],
};

export function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || !state.loaded) return;
  if (document.querySelector("dialog[open]")) return;
  if (event.target.matches("input, textarea")) {
    if (event.key === "Escape") event.target.blur();
  } else if (Object.hasOwn(KEYS, event.key)) {
    event.preventDefault();
    KEYS[event.key][1]();
  }
}

export function showKeys() {
  const rows = Object.entries(KEYS).map(([key, [meaning]]) => h("p.key", h("kbd", key), meaning));
  openDialog({ title: "Keys", body: () => rows });
}

function step(by) {
  const rows = [...document.querySelectorAll("nav a.row")];
  const row = rows[rows.findIndex((each) => each.hasAttribute("aria-current")) + by];
  row?.focus();
  row?.click();
}

function end() {
  const [session, run] = [openSession(), openRun()];
  if (session) (session.endedAt ? actions.remove : actions.stop)(session);
  else if (run && !run.outcome) actions.cancelRun(run);
}
