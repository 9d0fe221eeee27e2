// Keyboard shortcuts. People type at a session's screen by mistake, so a key without a modifier only ever
// changes what is shown, and once the keys look like a word they stop being shortcuts for a moment.

import { redo, save, undo } from "./board/editing.js";
import { fit, zoomBy } from "./board/viewport.js";
import { h } from "./dom.js";
import { openDialog } from "./forms/dialog.js";
import { go, sessionAddress } from "./routes.js";
import { openSession, state, toast } from "./state.js";

const PAUSE_IN_TYPING = 1500;

const showTab = (tab) => () => openSession() && go(sessionAddress(openSession(), tab));
// A shortcut clicks the button, so that it does only what is on offer.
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

/** Until this time single keys are taken for typing by mistake, and are no shortcuts. */
let typingUntil = 0;
/** The address at which a run of single keys began, to go back to if they turn out to be a word. */
let origin = { until: 0 };

export function onKey(event) {
  if (!state.loaded || document.querySelector("dialog[open]")) return;
  const name = nameOf(event);
  if (isForAField(event, name)) {
    if (name === "Escape") event.target.blur();
  } else if (Object.hasOwn(KEYS, name) && (name.length > 1 || event.timeStamp > typingUntil)) {
    event.preventDefault();
    if (name.length === 1) {
      leaveControl();
      const address = event.timeStamp < origin.until ? origin.address : location.hash;
      origin = { address, until: event.timeStamp + PAUSE_IN_TYPING };
    }
    KEYS[name][1]();
  } else if (name.length === 1 && name !== " ") {
    typingUntil = event.timeStamp + PAUSE_IN_TYPING;
    leaveControl();
    if (event.timeStamp < origin.until && origin.address.endsWith("/screen")) go(origin.address);
    if (state.route.tab === "screen")
      toast("The screen cannot be typed into. The line below it says how to answer.");
  }
}

function nameOf({ key = "", code, altKey, ctrlKey, metaKey, shiftKey }) {
  if (altKey && !ctrlKey) return `Alt+${code.replace("Key", "")}`; // On a Mac, `key` is then a symbol.
  return ctrlKey || metaKey ? `Ctrl+${shiftKey ? "Shift+" : ""}${key.toUpperCase()}` : key;
}

/** Returns whether the key belongs to the focused field. On a Mac, Alt and a letter write a character. */
function isForAField({ target, key }, name) {
  if (!target.matches("input:not([type=checkbox], [type=radio]), textarea, select")) return false;
  return !(name === "Ctrl+S" || name === `Alt+${key.toUpperCase()}`);
}

/** Takes the focus from a control, which a space or an Enter that follows would otherwise press. */
function leaveControl() {
  if (document.activeElement.matches("a, button, input")) document.activeElement.blur();
}

export function showKeys() {
  const rows = Object.entries(KEYS).map(([key, [meaning]]) => h("p.key", h("kbd", key), meaning));
  openDialog({ title: "Keys", body: () => rows });
}

/** Opens the row that is `by` rows after the current one. */
function step(by) {
  const rows = [...document.querySelectorAll("a.row")];
  const row = rows[rows.findIndex((each) => each.hasAttribute("aria-current")) + by];
  row?.focus();
  row?.click();
}
