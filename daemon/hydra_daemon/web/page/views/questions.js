// Open questions, each answered in its place. What is to be allowed is shown as it is, never as Markdown.

import { request } from "../connection.js";
import { h } from "../dom.js";
import { attempt } from "../forms/dialog.js";
import { fieldsOf } from "../forms/fields.js";
import { keep, recall } from "../kept.js";
import { addressOf, sessionAddress } from "../routes.js";
import { changed, state, toast } from "../state.js";
import { clock, visible } from "../words.js";
import { action, facts } from "./parts.js";

const STORAGE_KEY = "answers.1";

/** What has been chosen and typed so far, by question id. */
let typed = recall(STORAGE_KEY, {});
const underWay = new Set();

export function questions(isWanted = () => true) {
  const open = state.questions.filter(isWanted);
  return open.length > 0 && h("section.questions", { "aria-label": "Questions" }, open.map(card));
}

function card(question) {
  const { questionId: id, kind, parts, task } = question;
  const values = typed[id] ?? {};
  const set = (changes) => {
    const stillOpen = state.questions.map(({ questionId }) => [questionId, typed[questionId]]);
    typed = { ...Object.fromEntries(stillOpen), [id]: { ...values, ...changes } };
    keep(STORAGE_KEY, typed);
    changed();
  };
  const form = fieldsOf(values, (name, value) => set({ [name]: value }));
  return h(
    "article.question",
    { key: id },
    h("h2", h("a", { href: sessionAddress(question) }, question.session), ` ${question.headline}`),
    facts(
      task && h("a", { href: addressOf("board", task) }, `task ${task}`),
      question.subagent && "from a subagent",
      `asked ${clock(question.askedAt)}`,
      question.deniedAt && `denied at ${clock(question.deniedAt)} unless you answer`,
    ),
    kind !== "choice" && h("pre.terminal.asked", question.shown),
    !question.answerable &&
      h("p.note", "Hydra cannot answer for this agent. Answer it in ", h("code", question.next), "."),
    question.answerable && [
      parts.map((part, index) => partView(part, `${id}-${index}`, kind === "choice", values, set)),
      question.always && h("p.note", `“Always allow” grants, for this session: ${visible(question.always)}`),
      h(
        ".replies",
        replies(question, values),
        form.text("why", { label: "If you deny it", placeholder: "tell it why" }),
      ),
    ],
  );
}

/**
 * Describes one part of a question. `values` has the numbers of the chosen options under `key`, and what was
 * written under `key` followed by " text".
 */
function partView(part, key, takesAnyText, values, set) {
  const [chosen, textKey] = [values[key] ?? [], `${key} text`];
  const options = optionsOf(part);
  const option = (label, index) => {
    const others = part.multiple ? chosen.filter((each) => each !== index) : [];
    const onchange = ({ target }) =>
      set({ [key]: target.checked ? [...others, index] : others, ...(!part.multiple && { [textKey]: "" }) });
    const input = h("input", {
      type: part.multiple ? "checkbox" : "radio",
      name: key,
      checked: chosen.includes(index),
      onchange,
    });
    const about = part.descriptions[index];
    return h(
      "label.tick",
      input,
      h("span", visible(label), about && about !== label && h("span.note", ` ${visible(about)}`)),
    );
  };
  const oninput = ({ target }) => set({ [textKey]: target.value, ...(!part.multiple && { [key]: [] }) });
  const onkeydown = ({ key, isComposing, target }) =>
    key === "Enter" && !isComposing && target.closest(".question").querySelector(".primary").click();
  const name = options.length ? "Another answer" : part.text;
  const text = h("input", {
    "aria-label": name,
    placeholder: options.length > 0 && name,
    value: values[textKey] ?? "",
    oninput,
    onkeydown,
  });
  return h(
    "fieldset.part",
    h("legend.prose", visible(part.text)),
    options.map(option),
    (takesAnyText || !options.length) && text,
  );
}

function optionsOf(part) {
  return part.type === "boolean" ? ["yes", "no"] : part.options;
}

function replies(question, values) {
  const { questionId, parts, kind } = question;
  const isHeld = state.justMoved.has(questionId) || underWay.has(questionId);
  const button = (text, command, params, props = {}) =>
    action(text, null, {
      // The second half of a double click may have been meant for the view before.
      onclick: ({ detail: clicks }) => {
        if (!isHeld && clicks <= 1) reply(question, command, params);
      },
      "aria-disabled": String(isHeld),
      ...props,
    });
  const answers = parts.map((part, index) => answerTo(part, `${questionId}-${index}`, kind, values));
  const isWhole = parts.every((part, index) => answers[index] || (kind === "form" && !part.required));
  const given = answers.filter(Boolean);
  const yes = { class: "primary", ...(!isWhole && { disabled: true }) };
  return h(
    ".buttons",
    button(
      parts.length ? "Answer" : "Approve",
      given.length ? "answer" : "approve",
      given.length && { answers: given },
      yes,
    ),
    question.always && button("Always allow", "approve", { always: true }),
    button("Deny", "deny", { message: values.why }),
  );
}

/**
 * Returns the answer to one part as the command line takes it, where `=` marks text that is not an option's
 * number. Returns null if there is no answer yet.
 */
function answerTo(part, key, kind, values) {
  const chosen = (values[key] ?? []).toSorted((a, b) => a - b);
  const text = [...chosen.map((index) => optionsOf(part)[index]), values[`${key} text`]?.trim()]
    .filter(Boolean)
    .join(", ");
  if (!text) return null;
  if (kind === "choice") return `=${text}`;
  if (!part.options.length) return `${part.name}=${text}`;
  return `${part.name}=${chosen.length > 1 ? chosen.map((index) => index + 1).join(",") : `=${text}`}`;
}

async function reply({ questionId, session }, command, params) {
  underWay.add(questionId);
  changed();
  await attempt(async () => {
    try {
      if (command !== "deny" && typed[questionId]?.why?.trim()) {
        throw new Error(
          "The agent is told what you wrote only if you deny it. Clear that, and send it as a message.",
        );
      }
      await request(command, { questionId, ...params });
    } catch (error) {
      // After an answer the question stays disabled, until it is no longer listed.
      underWay.delete(questionId);
      throw error;
    }
    toast(`Answered ${session}.`);
  });
}
