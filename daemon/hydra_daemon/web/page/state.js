// All that the page shows. Whoever changes it calls `changed`, and the page is drawn again.

export const state = {
  connection: "connecting", // or "live", "lost", "logged-out"
  loginProblem: "",
  loaded: false,
  route: {},
  sessions: [],
  questions: [],
  justMoved: new Map(), // of those questions, by id
  setUps: [],
  keptWorktrees: [],
  runs: new Map(), // in brief, by id
  report: null,
  since: "24h",
  board: null, // as saved; board/editing.js has the unsaved edits
  // By session id:
  exits: new Map(),
  screens: new Map(),
  visited: new Set(),
  // What the open view has fetched, such as `thread` or `run`, or a `problem`.
  detail: {},
  filter: "",
  showEnded: false,
  toast: "",
  notices: [],
};

const MOST_NOTICES = 3;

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

/** Once what has changed is in the document. */
export function afterDrawing(act) {
  changed();
  queueMicrotask(act);
}

let toastTimer;

/** For what nobody need have read. */
export function toast(text) {
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => changed({ toast: "" }), 6000);
  changed({ toast: text });
}

/** It stays until it is dismissed. A problem is never pushed out by later news. */
export function notify(text, { problem = false } = {}) {
  const notices = [...state.notices.filter((each) => each.text !== text), { text, problem }];
  if (text)
    changed({ notices: notices.filter((each, at) => each.problem || at >= notices.length - MOST_NOTICES) });
}

export function openSession() {
  const { view, id } = state.route;
  return view === "session" ? state.sessions.find((session) => session.sessionId === id) : undefined;
}
