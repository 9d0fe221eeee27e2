// A patch, file by file, with the numbers of its lines.

import { h, memo } from "../dom.js";
import { changed, state } from "../state.js";
import { count, visible } from "../words.js";

/** Files beyond these many lines begin closed, since a lock file can have tens of thousands. */
const LINES_AT_FIRST = 2000;
const SIGNS = { "+": "added", "-": "removed", " ": "kept" };

export function diff(changes) {
  const opened = (state.detail.opened ??= new Set());
  return memo("section", "diff", [changes, opened.size], () => {
    // A `^` would also match after a carriage return inside a file.
    const files = changes.patch
      .split(/(?<=\n)(?=diff --git )/)
      .filter((text) => text.trim())
      .map(parsed);
    let room = LINES_AT_FIRST;
    const isOpen = (file) =>
      opened.has(file.name) || (file.lines.length <= room && (room -= file.lines.length) >= 0);
    return h(
      "section.diff",
      { "aria-label": "Diff" },
      h("h3", files.length ? `${count(files.length, "file")} changed` : "No file has changed"),
      files.map((file) => fileView(file, isOpen(file), opened)),
      changes.truncated && [
        h("p.problem", "The patch is cut here for its size. All its files:"),
        h("pre.terminal", changes.stat),
      ],
    );
  });
}

/** Parses one file's part of a patch into its name, its numbered lines, and a remark such as "new file". */
function parsed(text) {
  const all = text.replace(/\n$/, "").split("\n");
  const firstHunk = all.findIndex((line) => line.startsWith("@@"));
  const [head, body] = firstHunk < 0 ? [all, []] : [all.slice(0, firstHunk), all.slice(firstHunk)];
  const after = (start) => head.find((line) => line.startsWith(start))?.slice(start.length);
  const paths = [after("+++ "), after("--- "), head[0].match(/ ("?b\/.*)$/)?.[1]];
  const path = paths.find((each) => each && each !== "/dev/null");
  const name = unquoted(after("rename to ") ?? path?.trimEnd().replace(/[ab]\//, "") ?? head[0]);
  const remarks = head.filter((line) => /^(new file|deleted file|rename from|new mode|Binary)/.test(line));
  let [before, now] = [0, 0];
  const lines = body.map((line) => {
    const hunk = line.match(/^@@ -(\d+).*? \+(\d+)/);
    if (hunk) [before, now] = [Number(hunk[1]), Number(hunk[2])];
    const kind = SIGNS[line[0] ?? " "] ?? "hunk";
    return {
      kind,
      line,
      before: ["kept", "removed"].includes(kind) && before++,
      now: ["kept", "added"].includes(kind) && now++,
    };
  });
  return {
    name,
    lines,
    remark: remarks.map((line) => line.replace(/ mode 100644| files .*/, "")).join(", "),
  };
}

/** Decodes an unusual file name, which git writes as a C string with its bytes in octal. */
function unquoted(name) {
  if (!name.startsWith('"')) return name;
  const bytes = (escapes) => Uint8Array.from(escapes.match(/\d+/g), (octal) => parseInt(octal, 8));
  return name
    .slice(1, -1)
    .replace(/\\(["\\])|(?:\\[0-7]{3})+/g, (found, plain) => plain ?? new TextDecoder().decode(bytes(found)));
}

function fileView({ name, remark, lines }, open, opened) {
  const tally = (kind, sign) =>
    h("span", { "data-is": kind }, `${sign}${lines.filter((line) => line.kind === kind).length}`);
  const ontoggle = ({ target }) => {
    if (target.open && !open) opened.add(name);
    changed();
  };
  const row = ({ kind, line, before, now }) =>
    h("div", { class: kind, "data-before": before, "data-now": now }, visible(line.replace(/\r$/, "")));
  return h(
    "details.file",
    { key: name, open, ontoggle },
    h(
      "summary",
      h("span.path", visible(name)),
      h("span.note", remark),
      tally("added", "+"),
      tally("removed", "−"),
    ),
    open && lines.length > 0 && h(".lines", { tabindex: 0 }, h("div", lines.map(row))),
  );
}
