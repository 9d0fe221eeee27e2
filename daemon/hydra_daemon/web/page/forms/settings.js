// The fields that several forms have: where an agent works, and what it may do.

import { request } from "../connection.js";
import { openSession, state } from "../state.js";
import { LABELS } from "./fields.js";

/** Fetches the daemon's `choices`, with its `protocols` and the params that each agent has `ignored`. */
export async function lookUpChoices() {
  const [choices, ignored, protocols] = await Promise.all(
    ["choices", "ignored", "protocols"].map((each) => request(each)),
  );
  return { ...choices, ignored, protocols };
}

/** Throws if a value is given for a setting that all the agents ignore. */
export function refuseIgnored(values, agents, { ignored }) {
  const name = Object.keys(values).find(
    (each) => values[each] && agents.every((agent) => ignored[agent]?.includes(each)),
  );
  if (name)
    throw new Error(
      `The agent ${agents[0]} has no use for “${LABELS[name]}”. Clear it, or choose another agent.`,
    );
}

export function agentSettings(form, choices) {
  const placeholder = "default";
  return [
    form.text("model", { placeholder }),
    form.choice("effort", [["", placeholder], ...choices.effort]),
    form.choice("permissionMode", [["", placeholder], ...choices.permissionMode]),
    form.text("tools", { placeholder: "all" }),
    form.text("allowedTools", { placeholder: "as in Bash(git diff:*)" }),
    form.text("disallowedTools", { placeholder: "none" }),
    form.tick("unattended", "Unattended: deny a permission request at once, and do not wait for me"),
  ];
}

export function conversation(form) {
  return [form.radio("fresh", false, "Keep the conversation"), form.radio("fresh", true, LABELS.fresh)];
}

export function budget(form) {
  return [
    form.text("maxCost", { placeholder: "none", inputmode: "decimal" }),
    form.text("maxTokens", { placeholder: "none", inputmode: "numeric" }),
  ];
}

export function directory(form) {
  return form.text("cwd", {
    wide: true,
    required: true,
    placeholder: "~/project",
    suggestions: knownDirectories(),
  });
}

export function worktree(form) {
  return [
    form.tick("worktree"),
    form.values.worktree && [
      form.text("base", { placeholder: "HEAD" }),
      form.text("setup", { placeholder: "none" }),
    ],
  ];
}

/**
 * Returns the directories of sessions and tasks, to suggest. The open session's or the latest comes first.
 */
export function knownDirectories() {
  const sessions = state.sessions.filter((session) => !session.worktree);
  const all = [
    ...sessions,
    ...(state.board?.tasks.values() ?? []),
    sessions.includes(openSession()) && openSession(),
  ];
  return [
    ...new Set(
      all
        .map((each) => each.cwd)
        .filter(Boolean)
        .reverse(),
    ),
  ].slice(0, 20);
}
