// The forms for landing and removing, which are the same for a session, a run, a task and a worktree. `id`
// names it to the daemon.

import { request } from "../connection.js";
import { h } from "../dom.js";
import { notify } from "../state.js";
import { someOf } from "../words.js";
import { attempt, openDialog } from "./dialog.js";
import { note } from "./fields.js";

/**
 * Opens the form for landing. `unfinished` says why that takes force, if it does, and `then` is the address
 * to go to afterwards.
 */
export const land = ({ id, name, check, unfinished, then }) =>
  attempt(async () => {
    const { into, stat } = await request("diff", { name: id, stat: true });
    const body = (form) => [
      note(
        "Its work is merged and checked in a private worktree, and only then does the branch move. Nothing is pushed.",
      ),
      h("p.wide", stat.split("\n").at(-1) || "No file has changed."),
      form.text("into", { placeholder: into }),
      form.text("check", { placeholder: check ?? "none" }),
      form.tick("squash"),
      form.text("message", { placeholder: "that of the work" }),
      unfinished && [note(`It ${unfinished}.`), form.tick("force")],
    ];
    async function submit(values) {
      if (unfinished && !values.force)
        throw new Error(`${name} ${unfinished}. To land it as it is, tick --force.`);
      const { landed, moved, worktree, remarks } = await request("land", { ...values, name: id });
      const news = moved
        ? `Landed ${name} on ${landed.into}, at`
        : `${landed.into} had all of ${name} already, at`;
      notify([`${news} ${landed.commit.slice(0, 10)}.`, ...whatIsKept(worktree), ...remarks].join(" "));
      return then;
    }
    openDialog({
      id: `land${id}`,
      title: `Land ${name}${into ? ` on ${into}` : ""}`,
      body,
      verb: "Land",
      submit,
      needsCare: true,
    });
  });

export const remove = ({ id, name, what }) =>
  attempt(async () => {
    const preview = await request("preview-rm", { name: id });
    const holdsWork = preview.worktrees.some((each) => each.kept && !each.inUse);
    const body = (form) => [
      what && note(what),
      removalPreview(preview, form.values.force),
      holdsWork && form.tick("force", "Discard that work, which exists nowhere else"),
    ];
    async function submit({ force }) {
      const { worktree, keptRefs } = await request("rm", { name: id, force });
      const refs = keptRefs.map((ref) => `Kept \`${ref}\`, whose files exist nowhere else.`);
      notify([...whatIsKept(worktree), ...refs].join(" "));
      return "#/";
    }
    openDialog({ title: `Remove ${name}?`, body, verb: "Remove", danger: true, submit });
  });

/** Describes what a removal would delete and what it would keep, from the result of `preview-rm`. */
export function removalPreview({ sessions, worktrees }, force = false) {
  const worktreeView = ({ path, branch, kept, inUse, ignored }) => {
    const which = ["The worktree ", h("code", path), " and its branch ", h("code", branch)];
    if (kept && (inUse || !force)) return h("p.wide", which, ` are kept: ${kept}.`);
    const ignoredFiles = ignored.length > 0 && [
      " So are the files that git ignores there: ",
      h("code", someOf(ignored)),
    ];
    return h(
      "p.wide",
      which,
      " are ",
      h("strong", "deleted"),
      kept ? `, although ${kept}.` : ".",
      ignoredFiles,
    );
  };
  return [
    sessions.length > 0 && h("p.wide", `Forgotten, with all messages: ${someOf(sessions)}.`),
    worktrees.map(worktreeView),
  ];
}

function whatIsKept(worktree) {
  if (worktree?.saved) return [`The files that no commit has are saved in \`${worktree.saved}\`.`];
  return worktree?.kept ? [`The worktree \`${worktree.path}\` is kept: ${worktree.kept}.`] : [];
}
