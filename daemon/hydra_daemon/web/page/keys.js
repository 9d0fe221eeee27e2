// Shortcuts. A key by itself only ever changes what is shown, since people type at a screen by mistake.

import { redo, save, undo } from "./board/editing.js";
import { fit, zoomBy } from "./board/viewport.js";
import { h } from "./dom.js";
import { openDialog } from "./forms/dialog.js";
import { go, sessionAddress } from "./routes.js";
import { openSession, state, toast } from "./state.js";

const PAUSE_IN_TYPING = 1500;

const showTab = (tab) => () => openSession() && go(sessionAddress(openSession(), tab));
// By the button, so that a key does only what is on offer.
const press = (selector) => () => document.querySelector(selector)?.click();
const focus = (selector) => () => document.querySelector(selector)?.focus();
const onBoard = (act) => () => state.route.view === "board" && act();

const KEYS = {
  j: ["Next in the list", () => step(1)],
  k: ["Previous in the list", () => step(-1)],
  o: ["Overview", () => go("#/")],
  b: ["Board", () => go("#/board")],
  "/": ["Filter", focus("#filter")],
  1: ["Screen", showTab("screen")],
  2: ["Thread", showTab("thread")],
  3: ["Post-mortem", showTab("why")],
  4: ["Stderr", showTab("stderr")],
  f: ["Fit the board", onBoard(fit)],
  "+": ["Zoom in", onBoard(() => zoomBy(1.25))],
  "-": ["Zoom out", onBoard(() => zoomBy(0.8))],
  "?": ["These keys", showKeys],
  "Alt+M": ["Write a message", focus("#message")],
  "Alt+A": ["Copy the attach command", press("#attach")],
  "Alt+R": ["Respawn", press("#respawn")],
  "Alt+X": ["Stop, remove, or cancel", press("#end")],
  "Alt+N": ["New session", press("#spawn")],
  "Alt+U": ["New run", press("#start-run")],
  "Alt+T": ["New task", press("#new-task")],
  "Alt+I": ["Edit the chosen task", focus(".inspector input")],
  "Ctrl+S": ["Save the board", save],
  "Ctrl+Z": ["Undo on the board", onBoard(undo)],
  "Ctrl+Shift+Z": ["Redo", onBoard(redo)],
};

let strayUntil = 0;
/** Where a run of single keys began, in case they turn out to be the beginning of a word. */
let origin = { until: 0 };

export function onKey(event) {
  if (!state.loaded || document.querySelector("dialog[open]")) return;
  const name = nameOf(event);
  if (isForAField(event, name)) {
    if (name === "Escape") event.target.blur();
  } else if (Object.hasOwn(KEYS, name) && (name.length > 1 || event.timeStamp > strayUntil)) {
    event.preventDefault();
    if (name.length === 1) {
      leaveControl();
      const address = event.timeStamp < origin.until ? origin.address : location.hash;
      origin = { address, until: event.timeStamp + PAUSE_IN_TYPING };
    }
    KEYS[name][1]();
  } else if (name.length === 1 && name !== " ") {
    strayUntil = event.timeStamp + PAUSE_IN_TYPING;
    leaveControl();
    if (event.timeStamp < origin.until && origin.address.endsWith("/screen")) go(origin.address);
    if (state.route.tab === "screen")
      toast("The screen cannot be typed into. The line below it says how to answer.");
  }
}

function nameOf({ key = "", code, altKey, ctrlKey, metaKey, shiftKey }) {
  if (altKey && !ctrlKey) return `Alt+${code.replace("Key", "")}`; // on a Mac, `key` is then a symbol
  return ctrlKey || metaKey ? `Ctrl+${shiftKey ? "Shift+" : ""}${key.toUpperCase()}` : key;
}

/** On a Mac, Alt and a letter write a character. */
function isForAField({ target, key }, name) {
  if (!target.matches("input:not([type=checkbox], [type=radio]), textarea, select")) return false;
  return !(name === "Ctrl+S" || name === `Alt+${key.toUpperCase()}`);
}

/** Or the space or the Enter that follows would press a button that still has the focus. */
function leaveControl() {
  if (document.activeElement.matches("a, button, input")) document.activeElement.blur();
}

export function showKeys() {
  const rows = Object.entries(KEYS).map(([key, [meaning]]) => h("p.key", h("kbd", key), meaning));
  openDialog({ title: "Keys", body: () => rows });
}

function step(by) {
  const rows = [...document.querySelectorAll("a.row")];
  const row = rows[rows.findIndex((each) => each.hasAttribute("aria-current")) + by];
  row?.focus();
  row?.click();
}
