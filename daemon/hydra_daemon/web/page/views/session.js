// One session: how it stands, its lives, and its screen, thread or post-mortem.

import { copyAttach, remove, respawn, stop } from "../actions.js";
import { h } from "../dom.js";
import { TABS, sessionAddress } from "../routes.js";
import { state } from "../state.js";
import { isSupervised, standing } from "../triage.js";
import { count } from "../words.js";
import { action, badge, facts, gist } from "./parts.js";
import { postmortem } from "./postmortem.js";
import { composer, thread } from "./thread.js";
import { timeline } from "./timeline.js";

const PANELS = { screen, thread, why: postmortem };

export function sessionView(session) {
  const { tab } = state.route;
  const tabLink = ([name, text]) =>
    h("a", { href: sessionAddress(session, name), "aria-current": name === tab && "page" }, text);
  return [
    heading(session),
    timeline(session),
    h(".tabs", Object.entries(TABS).map(tabLink)),
    state.detail.problem && h("p.problem", state.detail.problem),
    PANELS[tab](session),
    tab !== "why" && takesMessages(session) && composer(session),
  ];
}

/** A plain command has nothing to read them with, unless a bridge has registered for it. */
function takesMessages(session) {
  return !session.endedAt && (session.agent !== "command" || session.generation > 0);
}

function heading(session) {
  const supervised = isSupervised(session);
  const live = !session.endedAt;
  const attach = { id: "attach", onclick: () => copyAttach(session) };
  return h(
    "header.heading",
    h(".title", h("h1", session.name), badge(standing(session))),
    h(
      ".buttons",
      supervised && live && h("button", attach, "Copy attach command"),
      supervised && action("Respawn", () => respawn(session), { id: "respawn" }),
      supervised && live && action("Stop", () => stop(session), { id: "end" }),
      !live && action("Remove", () => remove(session), { id: "end" }),
    ),
    gist(session) && h("p.gist", gist(session)),
    facts(
      session.cwd,
      session.role === "worker" ? session.agent : `${session.agent} as ${session.role}`,
      session.parent && `child of ${session.parent}`,
      supervised ? `life ${session.life}` : "started by hand",
      supervised && session.settings.restart !== "never" && `${count(session.restartsLeft, "restart")} left`,
      session.tokens && count(session.tokens, "token"),
    ),
  );
}

function screen(session) {
  const props = { "data-follow": true, tabindex: 0, role: "region", "aria-label": "Screen" };
  return h("pre.screen.terminal.panel", props, state.screens.get(session.sessionId));
}
