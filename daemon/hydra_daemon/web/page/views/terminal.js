// Lines of a terminal, from the daemon's spans.

import { h } from "../dom.js";

export function coloured(lines = []) {
  return lines.map((line, index) => [index > 0 && "\n", line.map(span)]);
}

function span({ text, colour, background, effects = [] }) {
  if (colour == null && background == null && !effects.length) return text;
  let [textColour, backColour] = [
    cssColour(colour, "var(--screen-text)"),
    cssColour(background, "transparent"),
  ];
  if (effects.includes("reverse"))
    [textColour, backColour] = [cssColour(background, "var(--screen)"), textColour];
  return h(
    "span",
    { class: ["span", ...effects].join(" "), style: `color: ${textColour}; background: ${backColour}` },
    text,
  );
}

function cssColour(colour, otherwise) {
  return typeof colour === "number" ? `var(--ansi-${colour})` : (colour ?? otherwise);
}
