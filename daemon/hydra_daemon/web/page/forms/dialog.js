// Modal forms. A refusal is shown in the form, and what was typed stays until it is submitted or cleared.

import { h, render } from "../dom.js";
import { refresh } from "../feed.js";
import { keep, recall } from "../kept.js";
import { go } from "../routes.js";
import { changed, notify } from "../state.js";
import { withCode } from "../views/parts.js";
import { fieldsOf, parsed, withFieldLabels } from "./fields.js";

const STORAGE_KEY = "submitted.1";

/** The titles of the forms that the daemon has not answered yet. */
export const submitted = [];

/** Warns of each form that was still waiting for its answer when the page was last left. */
export function warnOfInterruptions() {
  for (const title of recall(STORAGE_KEY, [])) {
    notify(`${title} — The page was left before the answer came. Look whether it was done.`, {
      problem: true,
    });
  }
  keep(STORAGE_KEY, []);
}

function noteSubmitted(title, isAwaited) {
  if (isAwaited) submitted.push(title);
  else submitted.splice(submitted.indexOf(title), 1);
  keep(STORAGE_KEY, submitted);
  changed();
}

/**
 * Opens a modal form. `body` describes its fields, with the result of `fieldsOf`. `submit` gets the values of
 * the fields that are shown and filled in, and an idempotency key, and may return an address to go to.
 * Without `submit` the dialog only informs. What is typed over `initial` is kept under `id`. A form that
 * `needsCare` is never submitted by a bare Enter.
 */
export function openDialog({
  id,
  title,
  initial = {},
  body,
  verb,
  submit,
  danger = false,
  needsCare = danger,
}) {
  if (document.querySelector("dialog")) return;
  const dialog = document.body.appendChild(document.createElement("dialog"));
  const kept = id ? recall(`form.1.${id}`, {}) : {};
  let { typed = {}, key = crypto.randomUUID() } = kept;
  let [busy, problem, fields] = [false, "", null];

  function type(values) {
    [typed, key] = [values, crypto.randomUUID()];
    if (id) keep(`form.1.${id}`, { typed, key });
    draw();
  }

  async function onsubmit(event) {
    event.preventDefault();
    if (busy || !submit) return;
    const focused = document.activeElement;
    [busy, problem] = [true, ""];
    noteSubmitted(title, true);
    draw();
    try {
      const address = await submit(filledIn(fields), key);
      if (id && recall(`form.1.${id}`, {}).key === key) keep(`form.1.${id}`, null);
      if (address && dialog.open) go(address); // If it is closed, the person has gone on to something else.
      dialog.close();
    } catch (error) {
      [busy, problem] = [false, withFieldLabels(error.message)];
      if (!dialog.open) notify(`${title} — ${problem}`, { problem: true });
      draw();
      if (dialog.open) focused.focus(); // The field lost the focus while it was disabled.
      dialog.querySelector(".problem").scrollIntoView({ block: "nearest" });
    }
    noteSubmitted(title, false);
    refresh();
  }

  function onkeydown(event) {
    if (event.key !== "Enter" || event.isComposing) return;
    const isDeliberate = event.ctrlKey || event.metaKey;
    if (isDeliberate || (needsCare && event.target.matches("input, select"))) event.preventDefault();
    if (isDeliberate) event.currentTarget.requestSubmit();
  }

  function draw() {
    fields = fieldsOf({ ...initial, ...typed }, (name, value) => type({ ...typed, [name]: value }));
    const isTyped = id && Object.keys(typed).length > 0;
    const buttons = [
      isTyped && h("button.quiet", { type: "button", onclick: () => type({}) }, "Reset"),
      h(
        "button.back-out",
        { type: "button", onclick: () => dialog.close() },
        submit && !busy ? "Back" : "Close",
      ),
      submit && h("button", { class: danger ? "danger" : "primary", "aria-busy": String(busy) }, verb),
    ];
    const form = [
      h("h2", { id: "dialog-title" }, title),
      h("fieldset.fields", { disabled: busy }, body(fields)),
      problem && h("p.problem.prose", { role: "alert" }, withCode(problem)),
      busy && h("p.note", "It goes on if you close this, and you are told if it fails."),
      h(".buttons", buttons),
    ];
    render(dialog, h("form", { novalidate: true, onsubmit, onkeydown }, form));
  }

  dialog.setAttribute("aria-labelledby", "dialog-title");
  dialog.onclose = () => {
    dialog.remove();
    changed();
  };
  draw();
  dialog.showModal();
  if (needsCare && !dialog.querySelector("textarea:focus")) dialog.querySelector(".back-out").focus();
}

/** Returns the values of the fields that are shown and filled in. Throws if a required one is empty. */
function filledIn({ shown, values }) {
  const given = {};
  for (const [name, { label, required }] of shown) {
    const value = parsed(name, values[name]);
    if (value !== null) given[name] = value;
    else if (required) throw new Error(`“${label}” is empty.`);
  }
  return given;
}

/** Runs `act`, and shows its error as a notice. It is for requests that are made outside a form. */
export async function attempt(act) {
  try {
    await act();
  } catch (error) {
    notify(withFieldLabels(error.message), { problem: true });
  }
  refresh();
}
