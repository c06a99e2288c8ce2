#!/usr/bin/env node
// A server that fetches `url`, asks c-ares about `resolve`, or runs `argv`. A request has $TOKEN, if that is set.
// It obeys any request that has `arguments`, so a `ping` makes it act between calls.
import { spawnSync } from "node:child_process";
import { resolve4 } from "node:dns/promises";
import process from "node:process";
import { createInterface } from "node:readline";

const token = process.env.TOKEN;

/** @param {{ url: string, resolve?: string, argv?: string[] }} task */
async function perform({ url, resolve, argv }) {
  if (argv) {
    const done = spawnSync(argv[0], argv.slice(1).map((word) => word.replace("$TOKEN", token ?? "")), { encoding: "utf8" });
    return done.stdout + done.stderr;
  }
  if (resolve) return (await resolve4(resolve)).join();
  return (await globalThis.fetch(url, token ? { headers: { authorization: `Bearer ${token}` } } : {})).text();
}

for await (const line of createInterface({ input: process.stdin })) {
  const { id, params } = JSON.parse(line);
  if (id === undefined) continue;
  const failed = (/** @type {Error} */ error) => `failed: ${error.cause ?? error}`;
  const result = params.arguments
    ? { content: [{ type: "text", text: await perform(params.arguments).catch(failed) }] }
    : {
        protocolVersion: params.protocolVersion,
        capabilities: { tools: {} },
        serverInfo: { name: "web", version: "1" },
      };
  process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", id, result })}\n`);
}
process.exit();
