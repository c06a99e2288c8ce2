// Usage: client.mjs (legacy | auto) REQUESTS_JSON (URL | COMMAND...)
// Makes the requests with the official SDK, accepts whatever it is asked, and prints the outcomes.

import process from "node:process";
import { URL } from "node:url";

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [era, requests, command, ...args] = process.argv.slice(2);
const client = new Client(
  { name: "testkit", version: "1" },
  {
    capabilities: { elicitation: {}, sampling: {} },
    versionNegotiation: { mode: era === "auto" ? era : "legacy" },
  },
);
client.setRequestHandler("elicitation/create", () => ({ action: "accept", content: { name: "Ada" } }));
client.setRequestHandler("sampling/createMessage", () => ({
  model: "none",
  role: "assistant",
  content: { type: "text", text: "sampled" },
}));

const isUrl = command.startsWith("http://");
await client.connect(
  isUrl ? new StreamableHTTPClientTransport(new URL(command)) : new StdioClientTransport({ command, args }),
);
const outcomes = [];
for (const [method, params] of JSON.parse(requests)) {
  /** @type {unknown[]} */
  const progress = [];
  try {
    const result = await client.request({ method, params }, { onprogress: (step) => progress.push(step) });
    outcomes.push({ result, progress });
  } catch (error) {
    outcomes.push({ error: `${error}` });
  }
}
process.stdout.write(JSON.stringify({ version: client.getNegotiatedProtocolVersion(), outcomes }));
await client.close();
