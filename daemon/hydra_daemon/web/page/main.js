// Starts the page: the address, the keys, the connection, and drawing.

import { saving, shownBoard } from "./board/editing.js";
import { stayConnected } from "./connection.js";
import { render } from "./dom.js";
import { onEvent, refresh, startFeed } from "./feed.js";
import { submitted, warnOfInterruptions } from "./forms/dialog.js";
import { onKey } from "./keys.js";
import { takeLink } from "./login.js";
import { needs } from "./needs.js";
import { hasUnsent, sendUnsent } from "./outbox.js";
import { followAddress } from "./routes.js";
import { changed, onChange, state } from "./state.js";
import { frame } from "./views/frame.js";
import { forgetMarkdown } from "./views/markdown.js";

function draw() {
  const focused = document.activeElement;
  render(document.querySelector("#page"), frame());
  if (document.activeElement === document.body) focused.focus(); // Moving a row takes the focus from it.
  const waiting = state.loaded && needs().length;
  if (state.connection === "lost") document.title = "(offline) Hydra";
  else document.title = waiting ? `(${waiting}) Hydra` : "Hydra";
}

/** Takes up, on a new connection, whatever the loss of the last one interrupted. */
function onOpen() {
  changed({ connection: "live" });
  saving.problem = "";
  startFeed();
  sendUnsent();
}

async function connect() {
  changed({ connection: "connecting" });
  try {
    await stayConnected({ onOpen, onEvent, onLost: () => changed({ connection: "lost" }) });
  } catch (error) {
    document.querySelector("dialog")?.close();
    changed({ connection: "logged-out", loginProblem: error.message, loaded: false, sessions: [] });
  }
}

function navigate() {
  if (takeLink() && state.connection === "logged-out") connect();
  forgetMarkdown();
  followAddress();
  refresh();
}

onChange(draw);
addEventListener("hashchange", navigate);
addEventListener("keydown", onKey);
addEventListener("beforeunload", (event) => {
  if (shownBoard().unsaved || hasUnsent() || submitted.length) event.preventDefault();
});
// Another tab has logged in, and asked to be remembered.
addEventListener("storage", () => (state.connection === "logged-out" ? connect() : changed()));
document.addEventListener("visibilitychange", refresh);
warnOfInterruptions();
navigate();
connect();
