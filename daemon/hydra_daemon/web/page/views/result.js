// Shows how a run ended, and the buttons for what a person can do next.
// The run's fields are described in run_model.py. Its `refusal` is about a landing, and its `denials` are the
// permissions that its agents did not get.

import { h } from "../dom.js";
import { land, remove } from "../forms/results.js";
import { continueRun } from "../forms/runs.js";
import { addressOf } from "../routes.js";
import { state } from "../state.js";
import { clock, cost } from "../words.js";
import { diff } from "./diff.js";
import { markdown } from "./markdown.js";
import { action, badge, excerpt, facts, reasonView } from "./parts.js";

export function result(run) {
  const { changes, problem } = state.detail;
  const passage = (title, text) => text && h("section", { key: title }, h("h3", title), markdown(text));
  const denials = run.denials.map(({ role, tool, input }) => `${role}: ${tool} ${input}`);
  return h(
    "section.result",
    { "aria-label": "Result" },
    h(".callout", h(".title", badge(run.outcome), figures(run)), run.reason && reasonView(run.reason)),
    run.refusal && h(".callout", h(".title", badge("not_landed")), reasonView(run.refusal)),
    passage("Summary", run.summary),
    passage("The critic's last words", run.findings ?? run.approval),
    run.check && lastCheck(run),
    excerpt("Refused, since nobody was there to ask", denials.join("\n")),
    run.notes.map((each) => h(".callout", reasonView(each))),
    excerpt("Changed since its commit", run.changedSince.join("\n")),
    excerpt("Not committed", run.uncommitted.join("\n")),
    run.setAside &&
      h("p.note", "Changes made after the review were set aside, under ", h("code", run.setAside), "."),
    run.noCommit && h("p.note", `It has no commit: ${run.noCommit}.`),
    changes ? diff(changes) : [excerpt("Changes", run.diffstat), problem && h("p.problem", problem)],
    h(
      ".buttons.next",
      run.task ? h("a.button", { href: addressOf("board", run.task) }, "Open its task") : actions(run),
    ),
  );
}

function figures(run) {
  const { lines, commit, landed } = run;
  return facts(
    cost(run),
    lines && `+${lines.added} −${lines.removed}`,
    commit && `commit ${commit.slice(0, 10)}`,
    landed && `landed on ${landed.into} at ${clock(landed.at)}`,
  );
}

function lastCheck(run) {
  // The list also holds failures to commit the work.
  const last = run.checks.findLast((each) => each.of === "check");
  const output =
    last?.output.trim() &&
    h("details", { open: !last.passed }, h("summary", "End of its output"), h("pre.terminal", last.output));
  return h(
    "section.check",
    h("h3", "Check"),
    h(".title", badge(last ? (last.passed ? "passed" : "failed") : "not_run"), h("code", run.check)),
    output,
  );
}

function actions(run) {
  const [id, name] = [run.runId, run.name];
  const isReady = run.outcome === "complete" && !run.refusal;
  const unfinished = run.outcome !== "complete" && `is ${run.outcome}, not complete`;
  const canGoOn = !run.landed && Object.keys(run.participants).length > 0;
  const what = "Hydra forgets the run and its transcript.";
  return [
    canGoOn &&
      run.worktree &&
      action("Land", () => land({ id, name, check: run.check, unfinished }), { class: isReady && "primary" }),
    canGoOn && action("Continue", () => continueRun(run), { class: !isReady && "primary" }),
    // Alt+X presses the button with this id.
    action("Remove", () => remove({ id, name, what }), { id: "end" }),
  ];
}
