// Starting, respawning and stopping a session.

import { request, requestOnce } from "../connection.js";
import { addressOf, sessionAddress } from "../routes.js";
import { state, toast } from "../state.js";
import { attempt, openDialog } from "./dialog.js";
import { fieldsOf, note, parsed } from "./fields.js";
import {
  agentSettings,
  budget,
  conversation,
  directory,
  knownDirectories,
  lookUpChoices,
  refuseIgnored,
  worktree,
} from "./settings.js";

const LISTS = ["allowedTools", "disallowedTools"];

/**
 * Opens the form for a new session. Given a set-up that failed, it begins with its values and replaces it.
 */
export const spawn = (failed) =>
  attempt(async () => {
    const choices = await lookUpChoices();
    const initial = {
      cwd: knownDirectories()[0],
      agent: choices.agent[0],
      restart: choices.restart[0],
      ...failed?.params,
    };
    const body = (form) => [
      form.area("prompt", { rows: 4 }),
      directory(form),
      worktree(form),
      form.text("name", { placeholder: "automatic" }),
      form.choice("agent", choices.agent),
      agentSettings(form, choices),
      budget(form),
      form.choice("restart", choices.restart),
    ];
    async function submit(values, key) {
      refuseIgnored(values, [values.agent], choices);
      const made = await requestOnce(values.worktree ? "set-up" : "spawn", values, key);
      if (failed) await request("cancel-set-up", { key: failed.key });
      if (!made.sessionId) state.setUps = [...state.setUps.filter((each) => each.key !== key), made];
      else if (made.name && !state.sessions.some((each) => each.sessionId === made.sessionId))
        state.sessions.push(made);
      return made.sessionId ? sessionAddress(made) : addressOf("set-up", key);
    }
    openDialog({
      id: `spawn${failed?.key ?? ""}`,
      title: "New session",
      initial,
      body,
      verb: "Spawn",
      submit,
    });
  });

export const respawn = ({ sessionId }) =>
  attempt(async () => {
    const [choices, session] = await Promise.all([lookUpChoices(), request("status", { name: sessionId })]);
    const { prompt, cwd, agent, settings } = session;
    const initial = { ...settings, prompt, cwd, agent, fresh: false };
    const body = (form) => [
      !session.endedAt && note("The running agent is stopped first."),
      agent !== "command" && [
        conversation(form),
        form.area("prompt"),
        note(promptNote(form.values, session)),
      ],
      directory(form),
      agent !== "command" && form.choice("agent", choices.agent),
      form.choice("restart", choices.restart),
      agent !== "command" && [agentSettings(form, choices), budget(form)],
    ];
    async function submit(values) {
      // The form is described once more as it began, to learn which fields it had.
      const form = fieldsOf(initial);
      body(form);
      const changes = [...form.shown.keys()].filter(
        (name) => asText(name, values[name]) !== asText(name, initial[name]),
      );
      const given = Object.fromEntries(changes.map((name) => [name, values[name] ?? cleared(name)]));
      refuseIgnored(given, [values.agent], choices);
      if (given.prompt && !given.fresh && session.promptOnResume === "never") {
        throw new Error("This agent takes a “Prompt” only in a new conversation. Add --fresh.");
      }
      const unset = changes.filter((name) => given[name] === null);
      await request("respawn", { ...given, unset, name: sessionId });
      toast(`Respawned ${session.name}.`);
    }
    const title = `Respawn ${session.name}`;
    openDialog({ id: `respawn${sessionId}`, title, initial, body, verb: "Respawn", submit, needsCare: true });
  });

function asText(name, value) {
  return [parsed(name, value) ?? ""].flat().join(", ");
}

/** Returns the value that an emptied field is sent as. Null means that `unset` takes the setting away. */
function cleared(name) {
  return name === "prompt" ? "" : LISTS.includes(name) ? [] : null;
}

function promptNote({ fresh, prompt }, { prompt: earlier, promptOnResume }) {
  if (!prompt?.trim()) return "It is given no prompt.";
  if (fresh) return "The new conversation begins with this prompt. Clear it to begin with none.";
  if (promptOnResume === "always")
    return "This agent is given its prompt at every start. Clear it to give none.";
  if (prompt !== earlier && promptOnResume === "if_new") return "It is given this prompt next.";
  return "A conversation that has begun is not given this prompt.";
}

export function stop(session) {
  const after = session.run ? "Its run cannot go on without it." : "A respawn takes up its conversation.";
  openDialog({
    title: `Stop ${session.name}?`,
    body: () => note(`The agent and all that it started are ended. ${after}`),
    verb: "Stop",
    danger: true,
    submit: async () => void (await request("kill", { name: session.sessionId })),
  });
}

export async function copyAttach(session) {
  const command = `hydra attach ${session.name}`;
  try {
    await navigator.clipboard.writeText(command);
    toast(`Copied: ${command}`);
  } catch {
    const body = (form) => form.text("command", { label: "Copy this", wide: true, readonly: true });
    openDialog({ title: `Attach to ${session.name}`, initial: { command }, body });
  }
}
