// Agents' Markdown. The daemon parses it, and until its answer has come the text is shown as it was written.

import { request } from "../connection.js";
import { h, memo } from "../dom.js";
import { changed, state } from "../state.js";

const TAGS = new Set("p br hr em strong s code blockquote ul ol li table thead tbody tr th td".split(" "));
const INLINE = new Set(["a", "code", "em", "s", "strong"]);
const LONGEST = 200_000; // markup.py has the same limit.
const MOST_AT_ONCE = 1_000_000;

const trees = new Map();
const asWritten = new Set();
const wanted = new Set();
let asking = false;

export function forgetMarkdown() {
  for (const known of [trees, asWritten, wanted]) known.clear();
}

/** Returns the text's words without their markup, for where there is room for only a line or two. */
export function withoutMarkup(text) {
  const words = (node) =>
    typeof node === "string" ? node : [node.children.map(words), !INLINE.has(node.tag) && " "];
  return treeOf(text)?.map(words) ?? text;
}

export function markdown(text) {
  const [tree, isPlain] = [treeOf(text), asWritten.has(text)];
  function onclick() {
    if (!asWritten.delete(text)) asWritten.add(text);
    changed();
  }
  return memo("div", "markdown", [text, tree, isPlain], () =>
    h(
      ".markdown",
      tree && !isPlain ? tree.map(element) : h("p.prose", text),
      tree?.some(hasMarkup) &&
        h("button.quiet.source", { onclick, "aria-pressed": String(isPlain) }, "As written"),
    ),
  );
}

/** Returns the parsed text, or undefined until the daemon, which is asked now, has answered. */
function treeOf(text) {
  if (!trees.has(text) && text.length <= LONGEST) {
    wanted.add(text);
    queueMicrotask(ask);
  }
  return trees.get(text);
}

async function ask() {
  if (asking || !wanted.size || state.connection !== "live") return;
  let room = MOST_AT_ONCE;
  const texts = [...wanted].filter((text) => (room -= text.length) >= 0);
  asking = true;
  const parsed = await request("markdown", { texts }).catch(() => null);
  asking = false;
  if (!parsed) return;
  texts.forEach((text, index) => trees.set(text, parsed[index]));
  wanted.clear();
  changed();
}

function hasMarkup(node) {
  return typeof node !== "string" && (!["p", "br"].includes(node.tag) || node.children.some(hasMarkup));
}

/** Describes a node of the tree. Only tags that are named here are ever made, whatever the daemon sends. */
function element(node) {
  if (typeof node === "string") return node;
  const { tag, href, start } = node;
  const children = node.children.map(element);
  if (tag === "a" && /^https?:\/\//i.test(href))
    return h("a", { href, title: href, target: "_blank", rel: "noreferrer" }, children);
  if (tag === "pre") return h("pre.terminal", { tabindex: 0 }, children);
  if (tag === "table") return h(".table", { tabindex: 0 }, h("table", children));
  // Its headings rank below the page's own.
  if (/^h\d$/.test(tag)) return h(tag < "h3" ? "h4" : "h5", children);
  return h(TAGS.has(tag) ? tag : "span", { start }, children);
}
