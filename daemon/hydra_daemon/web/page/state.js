// All that the page shows. Whoever changes it calls `changed`, and the page is drawn again.

export const state = {
  connection: "connecting", // or "live", "lost", "logged-out"
  loginProblem: "",
  loaded: false,
  route: {},
  sessions: [],
  runs: new Map(),
  // By session id:
  exits: new Map(),
  screens: new Map(),
  drafts: new Map(),
  // What the open tab has fetched: `thread`, `report`, or a `problem`.
  detail: {},
  filter: "",
  showEnded: false,
  toast: "",
};

let draw = () => {};
let due = false;

export function onChange(listener) {
  draw = listener;
}

export function changed(changes = {}) {
  Object.assign(state, changes);
  if (due) return;
  due = true;
  queueMicrotask(() => {
    due = false;
    draw();
  });
}

let toastTimer;

export function toast(text) {
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => changed({ toast: "" }), 6000);
  changed({ toast: text });
}

export function openSession() {
  return state.sessions.find((session) => session.sessionId === state.route.session);
}

export function openRun() {
  return state.runs.get(state.route.run);
}
