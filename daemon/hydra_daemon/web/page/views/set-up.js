// A session whose worktree is being set up, or whose set-up has failed.

import { request } from "../connection.js";
import { h } from "../dom.js";
import { attempt } from "../forms/dialog.js";
import { spawn } from "../forms/sessions.js";
import { go } from "../routes.js";
import { state } from "../state.js";
import { duration } from "../words.js";
import { action, badge, excerpt, facts, reasonView } from "./parts.js";

export function setUpView(key) {
  const setUp = state.setUps.find((each) => each.key === key);
  const { name, params, failure, startedAt } = setUp;
  const cancel = () =>
    attempt(async () => {
      await request("cancel-set-up", { key });
      if (state.route.id === key) go("#/");
    });
  return [
    h(
      "header.heading",
      h(".title", h("h1", name), badge(failure ? "failed" : "setting_up")),
      h(
        ".buttons",
        failure && action("Edit and try again", () => spawn(setUp)),
        action(failure ? "Dismiss" : "Cancel set-up", cancel),
      ),
      facts(params.cwd, !failure && `for ${duration(startedAt)}`),
    ),
    h(
      ".callout",
      failure
        ? reasonView(failure)
        : h("p", "Its worktree is being set up. That goes on if you leave, and then the agent starts."),
    ),
    excerpt("Setup command", params.setup),
    params.prompt && h("section", h("h3", "Prompt"), h("p.prose", params.prompt)),
  ];
}
