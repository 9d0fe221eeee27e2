// The board's page: its tools, the picture or the list, and the inspector.

import { h } from "../dom.js";
import { lookUpChoices } from "../forms/settings.js";
import { keep, recall } from "../kept.js";
import { afterDrawing, changed, state } from "../state.js";
import { action, empty, withCode } from "../views/parts.js";
import { count } from "../words.js";
import { canvas } from "./canvas.js";
import { canUndo, discard, edit, save, saving, select, selectedTask, shownBoard, undo } from "./editing.js";
import { inspector } from "./inspector.js";
import { addTask } from "./linking.js";
import { list } from "./list.js";
import { search } from "./marks.js";
import { fit, reveal, zoomBy } from "./viewport.js";

const STORAGE_KEY = "board-as-list.1";

let asList = recall(STORAGE_KEY, matchMedia("(width < 760px)").matches);
let choices = null;
let lastChosen;

export function boardView() {
  if (!state.board) return null;
  const { tasks } = shownBoard();
  const task = selectedTask();
  if (task && task.taskId !== lastChosen) onChoosing();
  lastChosen = task?.taskId;
  return h(
    ".board",
    { class: task && "has-chosen" },
    tools(tasks),
    saving.problem && h("p.problem.prose.refused", { role: "alert" }, withCode(saving.problem)),
    (asList ? list : canvas)(tasks, task?.taskId),
    task ? inspector(task, choices) : legend(),
  );
}

async function onChoosing() {
  afterDrawing(reveal);
  choices = await lookUpChoices().catch(() => choices); // A profile may have been added meanwhile.
  changed();
}

function tools(tasks) {
  const { unsaved } = shownBoard();
  const conflicting = saving.busy
    ? []
    : [...tasks.values()].filter((task) => Object.keys(task.conflicts).length);
  const pinned = [...tasks.values()].filter((task) => task.position);
  const button = (text, onclick, props) => h("button", { key: text, onclick, ...props }, text);
  const oninput = ({ target }) => {
    search.text = target.value;
    changed();
  };
  const tidy = () => {
    edit(Object.fromEntries(pinned.map((task) => [task.taskId, { position: null }])));
    afterDrawing(fit);
  };
  return h(
    ".tools",
    h(
      ".buttons.viewing",
      button("New task", () => addTask(), { id: "new-task" }),
      h(".switch", { role: "group", "aria-label": "View" }, ["Graph", "List"].map(viewButton)),
      !asList && [
        button("−", () => zoomBy(0.8), { "aria-label": "Zoom out" }),
        button("+", () => zoomBy(1.25), { "aria-label": "Zoom in" }),
        button("Fit", fit),
        button("Tidy", tidy, { disabled: !pinned.length, title: "Lay every task out automatically" }),
      ],
      h("input", {
        id: "filter",
        type: "search",
        placeholder: "Filter",
        "aria-label": "Filter",
        value: search.text,
        oninput,
      }),
    ),
    h(
      ".buttons.saving",
      conflicting.length > 0 &&
        button(count(conflicting.length, "conflict"), () => select(conflicting[0].taskId), {
          class: "danger",
        }),
      h(
        "span.unsaved",
        { "aria-live": "polite", "data-is": unsaved > 0 && "unsaved" },
        unsaved ? `${unsaved} unsaved` : "All saved",
      ),
      button("Undo", undo, { disabled: !canUndo() }),
      unsaved > 0 && button("Discard", discard, { disabled: saving.busy, title: "Undo brings them back" }),
      unsaved > 0 && action("Save", save, { class: "primary", "aria-busy": String(saving.busy) }),
    ),
  );
}

function viewButton(text) {
  const onclick = () => {
    keep(STORAGE_KEY, (asList = text === "List"));
    changed();
  };
  return h("button", { onclick, "aria-pressed": String(asList === (text === "List")) }, text);
}

function legend() {
  const line = (kind, ...text) => h("p.key", h("span.sample", { "data-link": kind }), h("span", text));
  return h(
    "aside.inspector.legend-of-board",
    state.route.id
      ? empty("There is no such task", "It may have been removed.")
      : h("h2", "Choose a task to edit it"),
    line("after", "Comes after. Drag from a task's right edge."),
    line("parent", "Is a part of. Drag from a task's lower edge."),
    h(
      "p.note",
      "Drop a link on empty space, or double-click there, for a new task. Drag to pan; Ctrl and the wheel zoom.",
    ),
    h(
      "p.note",
      "Parts take their settings from their parent, and land on its branch. Nothing changes until you save.",
    ),
  );
}
