// The WebSocket to the daemon: sends requests, matches their answers, and reconnects after a loss.

import { LoggedOut, socketAddress } from "./login.js";

const PING_EVERY = 5000;
const TIMEOUT = 10_000;
const TIMEOUT_FOR_A_DIFF = 120_000;
const LONGEST_TIMEOUT = 160_000;
/** A connection that falls silent within this time of opening gives the next one a longer timeout. */
const SHORT_LIVED = 300_000;
const LONGEST_PAUSE = 3000;

export class Lost extends Error {
  message = "The connection to the daemon is lost, so this may not have been done.";
}

const pending = new Map();
let socket = null;
let lastId = 0;
let timeout = TIMEOUT;

/** Sends a command, and resolves to its result. Rejects with Lost, or with the daemon's refusal. */
export function request(command, params = {}) {
  return new Promise((resolve, reject) => {
    if (socket?.readyState !== WebSocket.OPEN) throw new Lost();
    pending.set(++lastId, { command, resolve, reject });
    socket.send(JSON.stringify({ type: "cli", id: lastId, command, params }));
  });
}

/**
 * Sends a command with an idempotency key. If an earlier request with that key was carried out, this one is
 * not, and the result is the ids of what the earlier one made.
 */
export async function requestOnce(command, params, key) {
  try {
    return await request(command, { ...params, idempotencyKey: key });
  } catch (error) {
    const earlier = await request("check-key", { key });
    if (earlier.status !== "completed") throw error;
    return earlier;
  }
}

/** Fetches every item past `after`, page by page, of a list whose items have a `seq`. */
export async function requestAll(command, params, after = 0) {
  const items = [];
  for (;;) {
    const page = await request(command, { ...params, after: items.at(-1)?.seq ?? after, limit: 1000 });
    if (!page.length) return items;
    items.push(...page);
  }
}

/** Connects, and reconnects after each loss. It ends only by throwing LoggedOut. */
export async function stayConnected({ onOpen, onEvent, onLost }) {
  for (let pause = 200; ; pause = Math.min(pause * 2, LONGEST_PAUSE)) {
    try {
      const opened = () => {
        pause = 200;
        onOpen();
      };
      await runConnection(await socketAddress(), opened, onEvent);
    } catch (error) {
      if (error instanceof LoggedOut) throw error;
    }
    onLost();
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

/**
 * Opens one connection, and resolves when it is lost. A tunnel can hang without closing, so silence after a
 * ping counts as a loss too. But one large answer on a slow link is silence as well. So a diff gets more
 * time, and so does a connection that follows one which soon fell silent.
 */
function runConnection(address, onOpen, onEvent) {
  return new Promise((resolve) => {
    const began = Date.now();
    let deadline = setTimeout(end, TIMEOUT);
    const pings = setInterval(() => {
      const awaitsADiff = [...pending.values()].some(({ command }) => command === "diff");
      deadline ??= setTimeout(giveUp, Math.max(timeout, awaitsADiff ? TIMEOUT_FOR_A_DIFF : 0));
      request("ping").catch(() => {});
    }, PING_EVERY);

    function clearDeadline() {
      clearTimeout(deadline);
      deadline = null;
    }

    function giveUp() {
      timeout = Date.now() - began < SHORT_LIVED ? Math.min(timeout * 2, LONGEST_TIMEOUT) : TIMEOUT;
      end();
    }

    function end() {
      clearDeadline();
      clearInterval(pings);
      socket.onopen = socket.onmessage = socket.onclose = null;
      socket.close();
      for (const { reject } of pending.values()) reject(new Lost());
      pending.clear();
      resolve();
    }

    socket = new WebSocket(address);
    socket.onclose = end;
    socket.onopen = onOpen;
    socket.onmessage = ({ data }) => {
      clearDeadline();
      const frame = JSON.parse(data);
      if (frame.type === "event") onEvent(frame);
      else settle(frame);
    };
  });
}

function settle(response) {
  const waiting = pending.get(response.id);
  pending.delete(response.id);
  if (response.ok) waiting?.resolve(response.data);
  else waiting?.reject(new Error(response.error));
}
