// A bridge with no more than the Node project's has: it relays tools, and passes messages on only as
// channel notifications, which Claude Code drops in silence where channels are off.
import { randomUUID } from "node:crypto";
import { connect } from "node:net";
import { createInterface } from "node:readline";

const write = (stream, object) => stream.write(`${JSON.stringify(object)}\n`);
const toAgent = (message) => write(process.stdout, { jsonrpc: "2.0", ...message });
const eachLine = (input, take) => createInterface({ input }).on("line", (line) => take(JSON.parse(line)));

const calls = new Map();
let daemon, tools;

function fromDaemon({ type, id, ...frame }) {
  if (type === "registered") {
    // Like the older Node bridge, it says nothing of the first list that it is given.
    if (tools) toAgent({ method: "notifications/tools/list_changed" });
    tools = frame.tools;
  }
  if (type === "tool_result") toAgent({ id: calls.get(id), result: frame });
  if (type === "notification") toAgent({ method: "notifications/claude/channel", params: frame });
}

function fromAgent({ id, method, params }) {
  if (method === "initialize") {
    const capabilities = { tools: {}, experimental: { "claude/channel": {} } };
    const serverInfo = { name: "channel-bridge", version: "1" };
    toAgent({ id, result: { protocolVersion: "2025-06-18", capabilities, serverInfo } });
  } else if (method === "tools/list") {
    toAgent({ id, result: { tools: tools ?? [] } });
  } else if (method === "tools/call") {
    const call = randomUUID();
    calls.set(call, id);
    write(daemon, { type: "tool_call", id: call, name: params.name, args: params.arguments ?? {} });
  } else if (id !== undefined) {
    toAgent({ id, error: { code: -32601, message: "Method not found" } });
  }
}

function join() {
  daemon = connect(process.env.DAEMON_SOCK);
  write(daemon, { type: "register", sessionId: process.env.HYDRA_SESSION_ID });
  eachLine(daemon, fromDaemon).on("error", () => {});
  daemon.on("close", () => setTimeout(join, 200));
}

join();
eachLine(process.stdin, fromAgent).on("close", () => process.exit(0));
process.on("SIGTERM", () => process.exit(0)); // as the Node project's does
