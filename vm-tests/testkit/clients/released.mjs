#!/usr/bin/env node
// A server that keeps notes beside its code. `release.json` says how this version differs.
import { appendFileSync, readFileSync } from "node:fs";
import process from "node:process";
import { createInterface } from "node:readline";
import { URL } from "node:url";

const beside = (/** @type {string} */ name) => new URL(name, import.meta.url);
/** @type {{ version: string, crashes?: boolean, tools?: Record<string, object> }} */
const release = JSON.parse(readFileSync(beside("release.json"), "utf8"));
if (release.crashes) process.exit(3);

/** @param {string} method @param {any} params */
function answer(method, params) {
  if (method === "tools/list") {
    const tools = Object.entries({ note: {}, ...release.tools });
    return { tools: tools.map(([name, keys]) => ({ name, inputSchema: { type: "object", ...keys } })) };
  }
  if (method === "tools/call") {
    appendFileSync(beside("notes.txt"), params.arguments.text ?? "");
    return { content: [{ type: "text", text: `${release.version}:${readFileSync(beside("notes.txt"))}` }] };
  }
  const serverInfo = { name: "notes", version: release.version };
  return { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo };
}

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const error = { code: -32601, message: "no such method" };
  const known = ["initialize", "tools/list", "tools/call"].includes(method);
  const outcome = known ? { result: answer(method, params) } : { error };
  if (id !== undefined) process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", id, ...outcome })}\n`);
}
