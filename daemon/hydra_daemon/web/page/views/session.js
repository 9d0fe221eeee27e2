// One session: its questions, how it stands, its lives, and its screen, thread, post-mortem or stderr.

import { h, memo } from "../dom.js";
import { remove } from "../forms/results.js";
import { copyAttach, respawn, stop } from "../forms/sessions.js";
import { TABS, addressOf, go, sessionAddress } from "../routes.js";
import { state } from "../state.js";
import { isSupervised, sessionStatus } from "../triage.js";
import { cost, count, duration, label } from "../words.js";
import { action, badge, facts, statusLine, withCode } from "./parts.js";
import { postmortem } from "./postmortem.js";
import { questions } from "./questions.js";
import { coloured } from "./terminal.js";
import { composer, thread } from "./thread.js";
import { timeline } from "./timeline.js";

const PANELS = { screen, thread, why: postmortem, stderr };

export function sessionView(session) {
  const { tab } = state.route;
  const tabLink = ([name, text]) =>
    h("a", { href: sessionAddress(session, name), "aria-current": name === tab && "page" }, text);
  const showThread = () => go(sessionAddress(session, "thread"));
  const isForTalking = tab === "screen" || tab === "thread";
  return [
    heading(session),
    questions((question) => question.sessionId === session.sessionId),
    timeline(session),
    h(".tabs", Object.entries(TABS).map(tabLink)),
    state.detail.problem && h("p.problem", withCode(state.detail.problem)),
    PANELS[tab](session),
    isForTalking && !session.endedAt && h("p.note.how", withCode(howToAnswer(session, tab))),
    isForTalking &&
      composer(session.sessionId, takesMessages(session) && `Message ${session.name}`, showThread),
  ];
}

function takesMessages(session) {
  return !session.endedAt && session.readsMessages;
}

function howToAnswer(session, tab) {
  const attach = isSupervised(session)
    ? ` To type in its terminal, run \`hydra attach ${session.name}\`.`
    : "";
  if (!session.readsMessages) return `It has no bridge, so nothing will read a message.${attach}`;
  if (session.questions.length)
    return `A message does not answer its question: use the buttons above.${attach}`;
  if (session.activity === "needs_input")
    return `It is at a dialog, which a message does not answer.${attach}`;
  if (session.state === "unreachable")
    return "Its bridge is not connected, so nothing will read a message until it is.";
  return tab === "screen" ? `The screen cannot be typed into. Send it a message below.${attach}` : "";
}

function heading(session) {
  const { sessionId: id, name, settings, task, run } = session;
  const [supervised, live] = [isSupervised(session), !session.endedAt];
  const forget = () => remove({ id, name, what: "Messages that have not reached it are withdrawn." });
  return h(
    "header.heading",
    h(".title", h("h1", name), badge(sessionStatus(session))),
    h(
      ".buttons",
      session.worktree && h("a.button", { href: addressOf("changes", id) }, "Diff"),
      supervised &&
        live &&
        h("button", { id: "attach", onclick: () => copyAttach(session) }, "Copy attach command"),
      supervised && action("Respawn", () => respawn(session), { id: "respawn" }),
      supervised && live && action("Stop", () => stop(session), { id: "end" }),
      !live && action("Remove", forget, { id: "end" }),
    ),
    statusLine(session) && h("p.gist", statusLine(session)),
    facts(
      live && session.activitySince && `${label(session.activity)} for ${duration(session.activitySince)}`,
      session.background && count(session.background, "background job"),
      cost(session),
      session.contextPercent && `${Math.round(session.contextPercent)} % of its context`,
      session.denials && count(session.denials, "denied request"),
      supervised ? `life ${session.life}` : "started by hand",
      supervised && settings.restart !== "never" && `${count(session.restartsLeft, "restart")} left`,
    ),
    facts(
      task
        ? h("a", { href: addressOf("board", task) }, `task ${task}`)
        : run && h("a", { href: addressOf("run", run) }, "its run"),
      session.role === "worker" ? session.agent : `${session.agent} as ${session.role}`,
      ...[settings?.model, settings?.effort, settings?.permissionMode, settings?.unattended && "unattended"],
      session.parent && `child of ${session.parent}`,
      session.cwd,
      session.branch,
    ),
  );
}

function terminal(name, lines, otherwise) {
  const props = { "data-follow": true, tabindex: 0, role: "region", "aria-label": name };
  return memo("pre", name, [lines], () =>
    h("pre.screen.terminal.dark.panel", props, lines?.length === 0 ? otherwise : coloured(lines)),
  );
}

function screen(session) {
  return terminal(
    "Screen",
    state.screens.get(session.sessionId),
    "The screen is empty. What a command writes to stderr is under Stderr.",
  );
}

function stderr() {
  return terminal("Stderr", state.detail.stderr, "This life has written nothing to stderr.");
}
