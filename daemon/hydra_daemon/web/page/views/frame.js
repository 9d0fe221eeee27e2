// The whole page: the bar, the list, and whatever is open.

import { shownBoard } from "../board/editing.js";
import { boardView } from "../board/view.js";
import { h } from "../dom.js";
import { submitted } from "../forms/dialog.js";
import { startRun } from "../forms/runs.js";
import { spawn } from "../forms/sessions.js";
import { showKeys } from "../keys.js";
import { needs } from "../needs.js";
import { changed, openSession, state } from "../state.js";
import { changesView } from "./changes.js";
import { overview } from "./overview.js";
import { action, empty, withCode } from "./parts.js";
import { runView } from "./run.js";
import { sessionView } from "./session.js";
import { setUpView } from "./set-up.js";
import { sidebar } from "./sidebar.js";

const CONNECTION = { connecting: "Connecting", live: "Live", lost: "Offline" };
const LOST =
  "The connection is lost; trying again. Agents do not depend on it. If it stays so, run `hydra web` on the daemon's" +
  " machine: that starts the daemon, and gives its address if it has moved.";

export function frame() {
  if (state.connection === "logged-out") {
    const remedy = withCode("Run `hydra web` for a new link.");
    return h("main.gate", h("img", { src: "icon.svg", alt: "" }), empty(state.loginProblem, remedy));
  }
  const { view } = state.route;
  return [
    bar(),
    state.connection === "lost" && h("p.lost", { role: "alert" }, withCode(LOST)),
    h(
      ".notices",
      state.notices.map(notice),
      !document.querySelector("dialog") && submitted.map(pendingNotice),
    ),
    state.loaded &&
      h(
        ".columns",
        { "data-view": view, "data-connection": state.connection },
        view === "board" ? boardView() : [sidebar(), main()],
      ),
    h("p.toast", { role: "status" }, state.toast),
  ];
}

function bar() {
  const [waiting, { unsaved }] = [needs().length, shownBoard()];
  const place = (text, view, tally) =>
    h(
      "a",
      {
        href: view === "overview" ? "#/" : `#/${view}`,
        class: `to-${view}`,
        "aria-current": state.route.view === view && "page",
      },
      text,
      tally,
    );
  return h(
    "header.bar",
    h(
      "a.brand",
      { href: "#/", "aria-label": "Hydra" },
      h("img", { src: "icon.svg", alt: "" }),
      h("span", "Hydra"),
    ),
    h(
      ".places",
      { role: "navigation", "aria-label": "Views" },
      place("Overview", "overview", waiting > 0 && h("span.tally", { title: "These need you" }, waiting)),
      place(
        "Board",
        "board",
        state.board && unsaved > 0 && h("span.mark", { "data-is": "unsaved" }, `${unsaved} unsaved`),
      ),
      place("Sessions", "list"),
    ),
    h("span.connection", { "data-is": state.connection }, CONNECTION[state.connection]),
    h("button.quiet.keys", { onclick: showKeys }, "Keys"),
    action("New run", startRun, { id: "start-run" }),
    action("New session", spawn, { id: "spawn", class: "primary" }),
  );
}

function pendingNotice(title) {
  return h(".notice", { key: title, role: "note" }, h("p", `${title} — It is under way.`));
}

function notice(shown) {
  const onclick = () => changed({ notices: state.notices.filter((each) => each !== shown) });
  const props = {
    key: shown.text,
    class: shown.problem && "problem",
    role: shown.problem ? "alert" : "note",
  };
  return h(".notice", props, h("p.prose", withCode(shown.text)), h("button.quiet", { onclick }, "Dismiss"));
}

/** Describes the open view. A run that ends becomes a new element, and so opens at its result. */
function main() {
  const { view, id } = state.route;
  const { run } = state.detail;
  const isUnderWay = Boolean(run && !run.outcome);
  return h("main", { key: `${view} ${id} ${isUnderWay}`, "data-follow": isUnderWay }, content(view, id));
}

function content(view, id) {
  const { run, problem } = state.detail;
  if (view === "overview" || view === "list") return overview();
  if (view === "changes") return changesView(id);
  if (view === "set-up" && state.setUps.some((each) => each.key === id)) return setUpView(id);
  if (view === "set-up" && !state.detail.hasNoSession) return null; // Its session is about to be shown.
  if (openSession()) return sessionView(openSession());
  if (view === "run" && (!problem || (run && state.runs.has(run.runId)))) return run && runView(run);
  return empty("Nothing here", "It may have been removed.");
}
