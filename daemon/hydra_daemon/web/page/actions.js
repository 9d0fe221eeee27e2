// What a person can ask of the daemon.

import { request } from "./connection.js";
import { choice, field, note, openDialog, tick } from "./dialogs.js";
import { h } from "./dom.js";
import { refresh } from "./feed.js";
import { runAddress, sessionAddress } from "./routes.js";
import { changed, openSession, state, toast } from "./state.js";
import { firstLine } from "./words.js";

export async function spawn() {
  const choices = await lookUp("choices");
  if (!choices) return;
  const where = directory();
  const body = (values) => [
    field("Prompt", "prompt", { tag: "textarea", wide: true, rows: 4 }),
    where,
    worktree(values),
    field("Name", "name", { placeholder: "automatic" }),
    choice("Agent", "agent", choices.agent),
    settings(choices, "default"),
  ];
  async function submit(values) {
    const session = await request("spawn", { ...values, ...worktreeParams(values) });
    if (!state.sessions.some((each) => each.sessionId === session.sessionId)) state.sessions.push(session);
    location.hash = sessionAddress(session);
  }
  openDialog({ title: "New session", body, verb: "Spawn", submit });
}

export async function respawn(session) {
  const choices = await lookUp("choices");
  if (!choices) return;
  const radio = (text, props) => tick(text, "conversation", { type: "radio", ...props });
  const body = [
    !session.endedAt && note("The running agent is stopped first."),
    radio("Keep the conversation", { value: "keep", checked: true }),
    radio("Drop it and start afresh", { value: "drop" }),
    session.agent !== "command" && field("New prompt", "prompt", { tag: "textarea", wide: true, rows: 2 }),
    field("Directory", "cwd", { placeholder: session.cwd, suggestions: knownDirectories() }),
    choice("Agent", "agent", [["", "unchanged"], ...choices.agent]),
    settings(choices, "unchanged"),
  ];
  async function submit({ conversation, ...values }) {
    await request("respawn", { ...values, name: session.sessionId, fresh: conversation === "drop" });
    toast(`Respawned ${session.name}.`);
  }
  openDialog({ title: `Respawn ${session.name}`, body: () => body, verb: "Respawn", submit });
}

export function stop(session) {
  openDialog({
    title: `Stop ${session.name}?`,
    body: () => note("The agent and all that it started are ended. A respawn takes up its conversation."),
    verb: "Stop",
    danger: true,
    submit: () => request("kill", { name: session.sessionId }),
  });
}

export function remove(session) {
  async function submit() {
    const { worktree } = await request("rm", { name: session.sessionId });
    if (worktree?.kept) toast(`The worktree ${worktree.path} is kept: ${worktree.kept}`);
    location.hash = "#/";
  }
  const body = () => note("Hydra forgets the session and its thread, and withdraws undelivered messages.");
  openDialog({ title: `Remove ${session.name}?`, body, verb: "Remove", danger: true, submit });
}

export async function copyAttach(session) {
  const command = `hydra attach ${session.name}`;
  try {
    await navigator.clipboard.writeText(command);
    toast(`Copied: ${command}`);
  } catch {
    const body = () => field("Copy this", "command", { wide: true, readonly: true, value: command });
    openDialog({ title: `Attach to ${session.name}`, body });
  }
}

/** A draft keeps its key, so sending it again after a lost answer cannot deliver it twice. */
export async function send({ sessionId }) {
  const draft = state.drafts.get(sessionId);
  if (!draft?.text.trim()) return;
  try {
    await request("deliver", { session: sessionId, message: draft.text, idempotencyKey: draft.key });
  } catch (error) {
    const earlier = await request("check-key", { key: draft.key }).catch(() => null);
    if (earlier?.status !== "completed") return toast(error.message);
  }
  if (state.drafts.get(sessionId) === draft) state.drafts.delete(sessionId);
  changed();
  refresh();
}

export function editDraft({ sessionId }, text) {
  state.drafts.set(sessionId, { text, key: crypto.randomUUID() });
  changed();
}

export async function startRun() {
  const [agents, protocols] = await Promise.all([lookUp("agents"), lookUp("protocols")]);
  if (!agents || !protocols) return;
  protocols.sort((a, b) => (b.name === "review") - (a.name === "review"));
  const owners = state.sessions.filter((session) => !session.endedAt && session.bridge === "connected");
  const protocolOf = (values) => protocols.find(({ name }) => name === values.protocol) ?? protocols[0];
  function spawned(values) {
    const { roles, owner } = protocolOf(values);
    return roles.filter((role) => !values.owner || role !== owner);
  }

  const where = directory();
  const body = (values) => [
    field("Topic", "topic", { tag: "textarea", wide: true, rows: 3, required: true }),
    choice("Protocol", "protocol", protocols.map(({ name }) => name)),
    choice("Owner", "owner", [["", "a new session"], ...owners.map((each) => [each.sessionId, each.name])]),
    note(protocolOf(values).error ?? protocolOf(values).description),
    !values.owner && [where, worktree(values)],
    spawned(values).map((role) => choice(`Agent for the ${role}`, `agent-${role}`, agents)),
    field("Rounds", "rounds", { type: "number", min: 1, placeholder: "the protocol's" }),
    field("Check command", "check", { placeholder: "none" }),
  ];
  async function submit(values) {
    const { protocol, topic, owner, cwd, check, rounds } = values;
    const cast = Object.fromEntries(spawned(values).map((role) => [role, values[`agent-${role}`]]));
    const params = { protocol, topic, owner, cwd, check, rounds: rounds && Number(rounds), agents: cast };
    const run = await request("start-run", { ...params, ...worktreeParams(values) });
    if (!state.runs.has(run.runId)) state.runs.set(run.runId, run);
    location.hash = runAddress(run);
  }
  openDialog({ title: "New run", body, verb: "Start", submit });
}

export function cancelRun(run) {
  openDialog({
    title: `Cancel this ${run.protocol}?`,
    body: () => [h("p.wide", firstLine(run.topic)), note("The sessions that were spawned for it are stopped.")],
    verb: "Cancel run",
    danger: true,
    submit: () => request("cancel-run", { runId: run.runId }),
  });
}

function lookUp(command) {
  return request(command).catch((error) => toast(error.message));
}

function settings(choices, blank) {
  return [
    field("Model", "model", { placeholder: blank }),
    field("Effort", "effort", { placeholder: blank }),
    choice("Permission mode", "permissionMode", [["", blank], ...choices.permissionMode]),
    choice("Restart", "restart", [["", blank], ...choices.restart]),
    field("Allowed tools", "allowedTools", { placeholder: blank }),
    field("Disallowed tools", "disallowedTools", { placeholder: blank }),
  ];
}

function directory() {
  const suggestions = knownDirectories();
  const value = suggestions.find((each) => each === openSession()?.cwd) ?? suggestions[0];
  return field("Directory", "cwd", { wide: true, required: true, placeholder: "/", suggestions, value });
}

function worktree(values) {
  return [
    tick("In a git worktree of its own", "worktree"),
    values.worktree && field("Base", "base", { placeholder: "HEAD" }),
    values.worktree && field("Setup command", "setup", { placeholder: "none" }),
  ];
}

function worktreeParams({ worktree, base, setup }) {
  return worktree && { worktree: true, base, setup };
}

function knownDirectories() {
  const sessions = state.sessions.filter((session) => session.cwd && !session.worktree);
  return [...new Set(sessions.map((session) => session.cwd).reverse())];
}
