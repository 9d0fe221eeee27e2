// Lines of a terminal, from the daemon's spans.

import { h } from "../dom.js";

export function coloured(lines = []) {
  return lines.map((line, index) => [index > 0 && "\n", line.map(span)]);
}

function span({ text, colour, background, effects = [] }) {
  if (colour == null && background == null && !effects.length) return text;
  let [ink, paper] = [paint(colour, "var(--screen-text)"), paint(background, "transparent")];
  if (effects.includes("reverse")) [ink, paper] = [paint(background, "var(--screen)"), ink];
  return h(
    "span",
    { class: ["span", ...effects].join(" "), style: `color: ${ink}; background: ${paper}` },
    text,
  );
}

function paint(colour, otherwise) {
  return typeof colour === "number" ? `var(--ansi-${colour})` : (colour ?? otherwise);
}
