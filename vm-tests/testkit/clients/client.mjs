// Usage: client.mjs TOOL ARGUMENTS_JSON COMMAND...
// Calls one tool with the official TypeScript SDK, and prints the tools' names and the result.

import process from "node:process";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";

const [tool, toolArguments, command, ...args] = process.argv.slice(2);
const client = new Client({ name: "testkit", version: "1" });
await client.connect(new StdioClientTransport({ command, args }));
const { tools } = await client.listTools();
const result = await client.callTool({ name: tool, arguments: JSON.parse(toolArguments) });
await client.close();
process.stdout.write(JSON.stringify({ tools: tools.map(({ name }) => name), result }));
