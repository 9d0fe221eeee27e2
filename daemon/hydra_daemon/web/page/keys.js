// Single-key shortcuts. All that they do can also be reached with Tab and Enter.

import { openDialog } from "./dialogs.js";
import { h } from "./dom.js";
import { sessionAddress } from "./routes.js";
import { openSession, state } from "./state.js";

const showTab = (tab) => () => openSession() && (location.hash = sessionAddress(openSession(), tab));
// By the button, so that a key does only what is on offer.
const press = (selector) => () => document.querySelector(selector)?.click();

const KEYS = {
  j: ["Next in the list", () => step(1)],
  k: ["Previous in the list", () => step(-1)],
  o: ["Overview", () => (location.hash = "#/")],
  "/": ["Filter", () => document.querySelector("#filter").focus()],
  1: ["Screen", showTab("screen")],
  2: ["Thread", showTab("thread")],
  3: ["Post-mortem", showTab("why")],
  m: ["Write a message", () => document.querySelector("#message")?.focus()],
  a: ["Copy the attach command", press("#attach")],
  r: ["Respawn", press("#respawn")],
  x: ["Stop, remove, or cancel a run", press("#end")],
  n: ["New session", press("#spawn")],
  N: ["New run", press("#start-run")],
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
