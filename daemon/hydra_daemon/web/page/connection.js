// The WebSocket: control requests and their answers, and coming back after a loss.

import { LoggedOut, socketAddress } from "./login.js";

const PING_EVERY = 5000;
const PATIENCE = 10_000;
const PATIENCE_FOR_A_DIFF = 120_000;
const LONGEST_PATIENCE = 160_000;
const SOON = 300_000;
const LONGEST_PAUSE = 3000;

export class Lost extends Error {
  message = "The connection to the daemon is lost, so this may not have been done.";
}

const pending = new Map();
let socket = null;
let lastId = 0;
let patience = PATIENCE;

export function request(command, params = {}) {
  return new Promise((resolve, reject) => {
    if (socket?.readyState !== WebSocket.OPEN) throw new Lost();
    pending.set(++lastId, { command, resolve, reject });
    socket.send(JSON.stringify({ type: "cli", id: lastId, command, params }));
  });
}

/** Sent again with the same key, it is not done again, and gives the ids of what the first one made. */
export async function requestOnce(command, params, key) {
  try {
    return await request(command, { ...params, idempotencyKey: key });
  } catch (error) {
    const earlier = await request("check-key", { key });
    if (earlier.status !== "completed") throw error;
    return earlier;
  }
}

/** Everything past `after`, of a list whose items have a `seq`. */
export async function requestAll(command, params, after = 0) {
  const items = [];
  for (;;) {
    const page = await request(command, { ...params, after: items.at(-1)?.seq ?? after, limit: 1000 });
    if (!page.length) return items;
    items.push(...page);
  }
}

/** Ends only by throwing LoggedOut. */
export async function stayConnected({ onOpen, onEvent, onLost }) {
  for (let pause = 200; ; pause = Math.min(pause * 2, LONGEST_PAUSE)) {
    try {
      const opened = () => {
        pause = 200;
        onOpen();
      };
      await converse(await socketAddress(), opened, onEvent);
    } catch (error) {
      if (error instanceof LoggedOut) throw error;
    }
    onLost();
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

/**
 * A tunnel can hang without closing, so silence counts as a loss too. But one large answer on a slow link is
 * silence as well. So a diff gets more time, and so does a connection whose forerunner fell silent soon.
 */
function converse(address, onOpen, onEvent) {
  return new Promise((resolve) => {
    const began = Date.now();
    let deadline = setTimeout(end, PATIENCE);
    const pings = setInterval(() => {
      const awaitsADiff = [...pending.values()].some(({ command }) => command === "diff");
      deadline ??= setTimeout(giveUp, Math.max(patience, awaitsADiff ? PATIENCE_FOR_A_DIFF : 0));
      request("ping").catch(() => {});
    }, PING_EVERY);

    function heard() {
      clearTimeout(deadline);
      deadline = null;
    }

    function giveUp() {
      patience = Date.now() - began < SOON ? Math.min(patience * 2, LONGEST_PATIENCE) : PATIENCE;
      end();
    }

    function end() {
      heard();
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
      heard();
      const frame = JSON.parse(data);
      if (frame.type === "event") onEvent(frame);
      else settle(frame);
    };
  });
}

function settle(response) {
  const asker = pending.get(response.id);
  pending.delete(response.id);
  if (response.ok) asker?.resolve(response.data);
  else asker?.reject(new Error(response.error));
}
