// Starts the page: the address, the keys, the connection, and drawing.

import { stayConnected } from "./connection.js";
import { patch } from "./dom.js";
import { onEvent, onOpen, refresh } from "./feed.js";
import { onKey } from "./keys.js";
import { takeLink } from "./login.js";
import { currentRoute } from "./routes.js";
import { changed, onChange, state } from "./state.js";
import { triage } from "./triage.js";
import { frame } from "./views/frame.js";

function draw() {
  const focused = document.activeElement;
  patch(document.querySelector("#page"), frame());
  if (document.activeElement === document.body) focused.focus(); // moving a row takes the focus from it
  const waiting = triage(state.sessions).needy.length;
  document.title = state.connection === "lost" ? "(offline) Hydra" : waiting ? `(${waiting}) Hydra` : "Hydra";
}

async function connect() {
  changed({ connection: "connecting" });
  try {
    await stayConnected({ onOpen, onEvent, onLost: () => changed({ connection: "lost" }) });
  } catch (error) {
    changed({ connection: "logged-out", loginProblem: error.message, loaded: false, sessions: [] });
  }
}

function navigate() {
  if (takeLink() && state.connection === "logged-out") connect();
  changed({ route: currentRoute(), detail: {} });
  refresh();
}

onChange(draw);
addEventListener("hashchange", navigate);
addEventListener("keydown", onKey);
document.addEventListener("visibilitychange", refresh);
navigate();
connect();
