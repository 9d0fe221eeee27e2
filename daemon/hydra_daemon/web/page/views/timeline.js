// A session's lives, left to right, coloured by how each ended.

import { h } from "../dom.js";
import { sessionAddress } from "../routes.js";
import { state } from "../state.js";
import { duration, label, secondsBetween } from "../words.js";

const MOST_LIVES = 40;

export function timeline(session) {
  const lives = livesOf(session);
  const causes = Map.groupBy(lives, (life) => life.cause);
  const link = (life) => ({
    ...segment(life),
    href: life.endedAt ? sessionAddress(session, "why", life.life) : sessionAddress(session, "screen"),
    "aria-label": describe(life),
    "aria-current": life.life === state.route.life && "true",
  });
  const entry = ([cause, { length }]) =>
    h("span", { "data-is": cause }, label(cause), length > 1 && ` ×${length}`);
  return (
    lives.length > 0 &&
    h(
      ".lives",
      { role: "group", "aria-label": "Lives" },
      h(
        ".timeline",
        lives.map((life) => h("a", link(life))),
      ),
      h("p.legend", [...causes].map(entry)),
    )
  );
}

export function smallTimeline(session) {
  return h(
    ".timeline.small",
    livesOf(session).map((life) => h("span", segment(life))),
  );
}

function livesOf(session) {
  const exits = state.exits.get(session.sessionId) ?? [];
  const last = exits.at(-1);
  const alive = !session.endedAt && session.pid && (!last || last.life < session.life);
  // The daemon reports a life's start only at its end, so the present one is drawn from the last exit.
  const present = { life: session.life, cause: "alive", startedAt: last?.endedAt ?? session.createdAt };
  return (alive ? [...exits, present] : exits).slice(-MOST_LIVES);
}

/** Returns a life's props. Its width is logarithmic, so that a second's life still shows beside a day's. */
function segment(life) {
  const width = Math.log2(2 + secondsBetween(life.startedAt, life.endedAt)).toFixed(1);
  return { key: life.life, "data-is": life.cause, title: describe(life), style: `flex-grow: ${width}` };
}

function describe({ life, cause, startedAt, endedAt }) {
  return `Life ${life}: ${label(cause)}${endedAt ? ` after ${duration(startedAt, endedAt)}` : ""}`;
}
