// A bridge that is as fussy as the newer Node one, but fails aloud where that one would drop a frame.
// It answers each notification through `reply`, with the same text.
import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import net from "node:net";

const { DAEMON_SOCK, HYDRA_SESSION_ID, HYDRA_SESSION_TOKEN } = process.env;
const older = process.argv.includes("--older");
const socket = net.connect(DAEMON_SOCK);
const calls = new Set();
const send = (frame) => socket.write(JSON.stringify(frame) + "\n");
const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

function call(name, args) {
  const id = randomUUID();
  calls.add(id);
  send({ type: "tool_call", id, name, args });
}

function checkTools({ tools }) {
  assert(Array.isArray(tools) && tools.length > 0);
  for (const { name, description, inputSchema } of tools) {
    assert(typeof name === "string" && typeof description === "string");
    assert(isObject(inputSchema) && inputSchema.type === "object");
  }
}

const handlers = {
  registered(frame) {
    checkTools(frame);
    assert(typeof frame.sessionId === "string" && typeof frame.platform === "string");
    assert(isObject(frame.sessionMetadata));
    if (!older) send({ type: "request_tools" });
    call("no_such_tool", {});
    call("list_sessions", {});
  },
  tools_update(frame) {
    checkTools(frame);
    call("set_description", { session_id: HYDRA_SESSION_ID, description: "has its tools" });
  },
  tool_result({ id, content }) {
    assert(calls.delete(id) && Array.isArray(content));
    for (const block of content) assert(block.type === "text" && typeof block.text === "string");
  },
  notification({ content, meta }) {
    assert(typeof content === "string" && isObject(meta));
    for (const value of Object.values(meta)) assert(typeof value === "string");
    for (const key of ["chat_id", "message_id", "user", "user_id", "ts"]) assert(meta[key]);
    call("reply", { chat_id: meta.chat_id, text: content, reply_to: meta.message_id });
  },
};

let partial = "";
socket.on("data", (chunk) => {
  assert(chunk.every((byte) => byte < 128), "a character split between two reads would be garbled");
  const lines = (partial + chunk).split("\n");
  partial = lines.pop();
  for (const line of lines) {
    const frame = JSON.parse(line, (key, value) => (assert(value !== null, `${key} is null`), value));
    handlers[frame.type](frame);
  }
});

const newer = { sessionToken: HYDRA_SESSION_TOKEN, pid: process.pid, sessionType: "thread_owner" };
send({ type: "register", sessionId: HYDRA_SESSION_ID, claudeSessionId: randomUUID(), ...(older ? {} : newer) });
