// Modal forms. A refusal is shown in the form, and what was typed stays.

import { h, patch } from "./dom.js";

/** `submit` gets the fields that were filled in, by name. Without it the dialog only informs. */
export function openDialog({ title, body, verb, submit, danger = false }) {
  if (document.querySelector("dialog")) return;
  const dialog = document.body.appendChild(document.createElement("dialog"));
  let busy = false;
  let problem = "";

  async function onsubmit(event) {
    event.preventDefault();
    if (busy) return;
    [busy, problem] = [true, ""];
    draw();
    try {
      await submit(filledIn());
      dialog.close();
    } catch (error) {
      [busy, problem] = [false, error.message];
      draw();
    }
  }

  function filledIn() {
    const form = dialog.querySelector("form");
    return Object.fromEntries([...(form ? new FormData(form) : [])].filter(([, value]) => value.trim()));
  }

  function draw() {
    const buttons = [
      h("button", { type: "button", onclick: () => dialog.close() }, submit ? "Back" : "Close"),
      submit && h("button", { class: danger ? "danger" : "primary", "aria-busy": String(busy) }, verb),
    ];
    patch(
      dialog,
      h(
        "form",
        { onsubmit, onchange: draw, onkeydown: submitOnControlEnter },
        h("h2", { id: "dialog-title" }, title),
        h(".fields", body(filledIn())),
        problem && h("p.problem", { role: "alert" }, problem),
        h(".buttons", buttons),
      ),
    );
  }

  dialog.setAttribute("aria-labelledby", "dialog-title");
  dialog.onclose = () => dialog.remove();
  draw();
  dialog.showModal();
}

function submitOnControlEnter(event) {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  event.currentTarget.requestSubmit();
}

export function field(text, name, { tag = "input", wide = false, suggestions, ...props } = {}) {
  const list = suggestions && `${name}-suggestions`;
  return h(
    "label",
    { key: name, class: wide && "wide" },
    h("span", text),
    h(tag, { name, list, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...props }),
    list && h("datalist", { id: list }, suggestions.map((value) => h("option", { value }))),
  );
}

/** Each option is a value, or a value and its text. */
export function choice(text, name, options) {
  const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
  const select = h("select", { name }, pairs.map(([value, shown]) => h("option", { value }, shown)));
  return h("label", { key: name }, h("span", text), select);
}

export function tick(text, name, props = {}) {
  return h("label.tick.wide", { key: text }, h("input", { type: "checkbox", name, ...props }), text);
}

export function note(...text) {
  return h("p.note.wide", text);
}
