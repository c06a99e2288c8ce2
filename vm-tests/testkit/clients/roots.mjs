// Usage: roots.mjs ROOT ROOT COMMAND...
// Gives the filesystem server one root and then the other, with the official TypeScript SDK.
// Writes each root's path to a note inside it, and prints what it reads back.

import process from "node:process";
import { setTimeout } from "node:timers/promises";
import { pathToFileURL } from "node:url";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { CallToolResultSchema, ListRootsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [first, second, command, ...args] = process.argv.slice(2);
const capabilities = { roots: { listChanged: true } };
const client = new Client({ name: "testkit", version: "1" }, { capabilities });
let root = first;
client.setRequestHandler(ListRootsRequestSchema, () => ({
  roots: [{ uri: pathToFileURL(root).href }],
}));

/**
 * @param {string} name
 * @param {Record<string, string>} toolArguments
 * @returns {Promise<string>}
 */
async function call(name, toolArguments) {
  const result = await client.callTool({ name, arguments: toolArguments });
  const { content } = CallToolResultSchema.parse(result);
  return content.map((block) => (block.type === "text" ? block.text : "")).join("\n");
}

/** @returns {Promise<string>} */
async function useRoot() {
  while (!(await call("list_allowed_directories", {})).includes(root)) {
    await setTimeout(10);
  }
  await call("write_file", { path: `${root}/note`, content: root });
  return call("read_text_file", { path: `${root}/note` });
}

await client.connect(new StdioClientTransport({ command, args }));
const notes = [await useRoot()];
root = second;
await client.sendRootsListChanged();
notes.push(await useRoot());
await client.close();
process.stdout.write(JSON.stringify(notes));
