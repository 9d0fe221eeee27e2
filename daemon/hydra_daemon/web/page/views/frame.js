// The whole page: the bar, the list, and whatever is open.

import { spawn, startRun } from "../actions.js";
import { h } from "../dom.js";
import { showKeys } from "../keys.js";
import { openRun, openSession, state } from "../state.js";
import { overview } from "./overview.js";
import { action, empty } from "./parts.js";
import { runView } from "./run.js";
import { sessionView } from "./session.js";
import { sidebar } from "./sidebar.js";

const CONNECTION = { connecting: "Connecting", live: "Live", lost: "Offline" };

export function frame() {
  if (state.connection === "logged-out") {
    const remedy = ["Run ", h("code", "hydra web"), " for a new link."];
    return h("main.gate", h("img", { src: "icon.svg", alt: "" }), empty(state.loginProblem, remedy));
  }
  const open = state.route.session ?? state.route.run;
  return [
    bar(),
    state.connection === "lost" &&
      h("p.lost", { role: "alert" }, "The connection is lost; trying again. Agents do not depend on it."),
    state.loaded &&
      h(
        ".columns",
        { class: open && "has-open", "data-connection": state.connection },
        sidebar(),
        h("main", { key: open }, open && h("a.back", { href: "#/" }, "‹ All sessions"), content(open)),
      ),
    h("p.toast", { role: "status" }, state.toast),
  ];
}

function bar() {
  return h(
    "header.bar",
    h("a.brand", { href: "#/" }, h("img", { src: "icon.svg", alt: "" }), "Hydra"),
    h("span.connection", { "data-is": state.connection }, CONNECTION[state.connection]),
    h("button.quiet.keys", { onclick: showKeys }, "Keys"),
    action("New run", startRun, { id: "start-run" }),
    action("New session", spawn, { id: "spawn", class: "primary" }),
  );
}

function content(open) {
  if (!open) return overview();
  if (openSession()) return sessionView(openSession());
  if (openRun()) return runView(openRun());
  return empty("Nothing here", "It may have been removed.");
}
