// The fields of forms and of the inspector, by the names of the daemon's params.

import { h } from "../dom.js";

export const LABELS = {
  after: "Comes after",
  agent: "Agent",
  allowedTools: "Allowed tools",
  always: "Always allow",
  answerWithin: "Wait for an answer",
  base: "Base",
  check: "Check command",
  colour: "Colour",
  cwd: "Directory",
  deadline: "Deadline",
  description: "Description",
  disallowedTools: "Disallowed tools",
  effort: "Effort",
  force: "Do it anyway",
  fresh: "Drop it and start afresh",
  hint: "Hint",
  into: "Land on",
  maxCost: "Budget in dollars",
  maxTokens: "Budget in tokens",
  message: "Message",
  model: "Model",
  name: "Name",
  owner: "Owner",
  parent: "Part of",
  permissionMode: "Permission mode",
  position: "Position",
  priority: "Priority",
  prompt: "Prompt",
  protocol: "Protocol",
  restart: "Restart",
  rounds: "Rounds",
  setup: "Setup command",
  squash: "As one commit",
  status: "Status",
  title: "Title",
  tools: "Only these tools",
  topic: "Topic",
  unattended: "Unattended",
  worktree: "In a git worktree of its own",
};

const NUMBERS = ["maxCost", "maxTokens", "priority", "rounds"];
const PROSE = ["description", "hint", "message", "prompt", "topic"];

/** Returns what was typed as the daemon takes it: null for nothing, and an invalid number still as text. */
export function parsed(name, value) {
  if (typeof value !== "string") return value ?? null;
  const text = value.trim();
  if (!text) return null;
  if (PROSE.includes(name)) return value;
  return NUMBERS.includes(name) && /^\$?-?(\d+\.?\d*|\.\d+)$/.test(text)
    ? Number(text.replace("$", ""))
    : text;
}

/**
 * Returns the daemon's message with fields' labels in place of flags and params, except in what it quotes.
 */
export function withFieldLabels(message) {
  const [first, ...output] = message.split("\n");
  const reworded = first
    .replace(
      /^Bad params for .*?: (.*) - at `\$\.(\w+)`\.$/,
      (_, problem, name) => `${name}: ${inWords(problem)}.`,
    )
    .replace(/^([\w-]+: )?([a-z]\w+): /, (found, task = "", name) =>
      labelOf(name) ? `${task}${labelOf(name)}: ` : found,
    )
    .replace(/`[^`]*`|'[^' ][^']*'(?!\w)|(?<![^\s(])--([a-z][a-z-]*)/g, quoted);
  return [reworded, ...output].join("\n");
}

/**
 * Does the same for a reason, but in fewer places, since that may quote an agent's command with its flags.
 */
export function reasonWithFieldLabels(reason) {
  return reason.replace(/(?<=^|Check |Check --[a-z-]+ and )--([a-z-]+)/g, quoted);
}

function labelOf(name) {
  const param = name.replace(/-(\w)/g, (_, letter) => letter.toUpperCase());
  return Object.hasOwn(LABELS, param) ? LABELS[param] : null;
}

function quoted(found, name) {
  return name && labelOf(name) ? `“${labelOf(name)}”` : found;
}

/** Rewords the daemon's complaint about a type or a range. */
function inWords(problem) {
  const types = problem
    .replace(/, got .*/, "")
    .replace(/`int.*?`/, "a whole number")
    .replace(/`float.*?`/, "a number");
  return types
    .replace("Expected", "give")
    .replace(">=", "of at least")
    .replace("<=", "of at most")
    .replace(">", "above");
}

/**
 * Returns functions that describe fields. Each field shows its value from `values`, calls `onChange`, and is
 * noted in `shown`.
 */
export function fieldsOf(values, onChange) {
  const shown = new Map();

  function control(tag, name, { label = LABELS[name], wide, ...props }, ...children) {
    shown.set(name, { label, required: props.required });
    const oninput = ({ target }) => onChange(name, target.value);
    const value = [values[name] ?? ""].flat().join(", ");
    return h(
      "label",
      { key: name, class: wide && "wide" },
      h("span", label),
      h(tag, { name, oninput, ...props, value }, children),
    );
  }

  function mark(name, label, props) {
    shown.set(name, { label });
    return h("label.tick.wide", { key: `${name} ${label}` }, h("input", { name, ...props }), label);
  }

  return {
    values,
    shown,
    text(name, { suggestions = [], ...props } = {}) {
      const plain = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };
      const list = suggestions.length > 0 && `${name}-suggestions`;
      const options =
        list &&
        h(
          "datalist",
          { key: list, id: list },
          suggestions.map((value) => h("option", { value })),
        );
      const tag = /\S\s*\n/.test(values[name]) ? "textarea" : "input"; // An input would join the lines.
      return [control(tag, name, { ...plain, list, ...props }), options];
    },
    area: (name, props) => control("textarea", name, { wide: true, rows: 3, ...props }),
    /** Each option is a value, or a value and its text. A present value that is not among them is added. */
    choice(name, options, props = {}) {
      const pairs = options.map((option) => (Array.isArray(option) ? option : [option, option]));
      const present = String(values[name] ?? "");
      if (!pairs.some(([value]) => value === present)) pairs.unshift([present, present]);
      return control(
        "select",
        name,
        props,
        pairs.map(([value, text, disabled]) => h("option", { value, disabled }, text)),
      );
    },
    tick(name, label = LABELS[name]) {
      const onchange = ({ target }) => onChange(name, target.checked);
      return mark(name, label, { type: "checkbox", checked: Boolean(values[name]), onchange });
    },
    radio(name, value, label) {
      return mark(name, label, {
        type: "radio",
        checked: values[name] === value,
        onchange: () => onChange(name, value),
      });
    },
  };
}

export function note(...text) {
  return h("p.note.wide", text);
}
