// What `hydra why` says: what to do next, the evidence of one life, and the list of them all.

import { h } from "../dom.js";
import { sessionAddress } from "../routes.js";
import { state } from "../state.js";
import { clock, duration } from "../words.js";
import { badge, excerpt, facts, withCode } from "./parts.js";

export function postmortem(session) {
  const { report } = state.detail;
  const exits = state.exits.get(session.sessionId) ?? [];
  return h(
    ".postmortem.panel",
    { tabindex: 0, role: "region", "aria-label": "Post-mortem" },
    report && [
      h(".callout", h("p", report.standing), h("p", h("strong", "Next: "), withCode(report.advice))),
      report.exit ? evidence(report) : h("p.note", "No exit is on record."),
      exits.length > 1 && [
        h("h2", "Every life"),
        h(
          ".exits",
          exits.toReversed().map((exit) => row(session, exit, exit.life === report.exit?.life)),
        ),
      ],
    ],
  );
}

function evidence({ exit, occupation, excerpts }) {
  return h(
    "section.evidence",
    h(".title", h("h2", `Life ${exit.life}`), badge(exit.cause), exit.fault && badge(exit.fault)),
    h("p.prose", exit.reason),
    occupation && h("p.prose", `It was in the middle of ${occupation}.`),
    facts(
      `ended ${clock(exit.endedAt)}`,
      `lasted ${duration(exit.startedAt, exit.endedAt)}`,
      exit.crashLog && `crash log in ${exit.crashLog}`,
    ),
    excerpt("Last screen", excerpts.screen),
    excerpt("End of stderr", excerpts.stderr),
    excerpt("End of the debug log", excerpts.debug),
  );
}

function row(session, exit, current) {
  return h(
    "a",
    { key: exit.life, href: sessionAddress(session, "why", exit.life), "aria-current": current && "true" },
    h("span", `Life ${exit.life}`),
    badge(exit.cause),
    h("span.gist", exit.reason),
    h("time", { datetime: exit.endedAt }, clock(exit.endedAt)),
  );
}
