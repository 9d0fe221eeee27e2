// Starting, continuing and cancelling a run.

import { request, requestOnce } from "../connection.js";
import { h } from "../dom.js";
import { addressOf } from "../routes.js";
import { state } from "../state.js";
import { firstLine } from "../words.js";
import { attempt, openDialog } from "./dialog.js";
import { note } from "./fields.js";
import {
  agentSettings,
  budget,
  directory,
  knownDirectories,
  lookUpChoices,
  refuseIgnored,
  worktree,
} from "./settings.js";

export const startRun = () =>
  attempt(async () => {
    const choices = await lookUpChoices();
    const { protocols } = choices;
    const owners = state.sessions.filter((session) => !session.endedAt && session.bridge === "connected");
    const protocolOf = (values) => protocols.find(({ name }) => name === values.protocol) ?? protocols[0];
    function spawned(values) {
      const { roles, owner } = protocolOf(values);
      return roles.filter((role) => !values.owner || role !== owner);
    }

    const agents = protocols.flatMap(({ roles }) => roles.map((role) => [`agent-${role}`, choices.agent[0]]));
    const initial = { protocol: "review", cwd: knownDirectories()[0], ...Object.fromEntries(agents) };
    const body = (form) => [
      form.area("topic", { required: true }),
      form.choice(
        "protocol",
        protocols.map(({ name }) => name),
      ),
      form.choice("owner", [["", "a new session"], ...owners.map((each) => [each.sessionId, each.name])]),
      note(protocolOf(form.values).error ?? protocolOf(form.values).description),
      !form.values.owner && [directory(form), worktree(form)],
      form.text("check", { placeholder: "none" }),
      form.text("name", { placeholder: "the protocol's" }),
      spawned(form.values).map((role) =>
        form.choice(`agent-${role}`, choices.agent, { label: `Agent for the ${role}` }),
      ),
      spawned(form.values).length > 0 && agentSettings(form, choices),
      limits(form, "none"),
    ];
    async function submit(values, key) {
      const agents = Object.fromEntries(spawned(values).map((role) => [role, values[`agent-${role}`]]));
      const params = Object.fromEntries(
        Object.entries(values).filter(([name]) => !name.startsWith("agent-")),
      );
      refuseIgnored({ model: values.model, effort: values.effort }, Object.values(agents), choices);
      return addressOf(
        "run",
        (await requestOnce("start-run", { ...params, agents, detach: true }, key)).runId,
      );
    }
    openDialog({ id: "run", title: "New run", initial, body, verb: "Start", submit });
  });

function limits(form, deadline) {
  return [
    form.text("rounds", { placeholder: "the protocol's", inputmode: "numeric" }),
    form.text("deadline", { placeholder: `${deadline}; or as in 8h` }),
    budget(form),
  ];
}

export function continueRun({ runId, name }) {
  openDialog({
    id: `continue${runId}`,
    title: `Continue ${name}`,
    body: (form) => [
      form.area("hint"),
      limits(form, "as before"),
      note("It goes on with its conversations, branch and findings. A budget includes what it has spent."),
    ],
    verb: "Continue",
    needsCare: true,
    submit: async (values) => void (await request("continue-run", { ...values, runId })),
  });
}

export function cancelRun(run) {
  openDialog({
    title: `Cancel this ${run.protocol}?`,
    body: () => [
      h("p.wide", firstLine(run.topic)),
      note("The sessions that were spawned for it are stopped."),
    ],
    verb: "Cancel run",
    danger: true,
    submit: async () => void (await request("cancel-run", { runId: run.runId })),
  });
}
