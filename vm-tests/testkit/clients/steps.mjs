// Usage: steps.mjs PLAN_JSON COMMAND...
// What steps.py does, with the official TypeScript SDK.

import process from "node:process";

import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
import { ElicitRequestSchema, McpError } from "@modelcontextprotocol/sdk/types.js";

const [planJson, command, ...args] = process.argv.slice(2);
const plan = JSON.parse(planJson);
/** @type {object[]} */
const outcomes = [];
/** @type {string[]} */
const questions = [];

const capabilities = plan.can_ask ? { elicitation: {} } : {};
const client = new Client({ name: "testkit", version: "1" }, { capabilities });
if (plan.can_ask) {
  client.setRequestHandler(ElicitRequestSchema, ({ params }) => {
    questions.push(params.message);
    return plan.steps[outcomes.length].answer;
  });
}

await client.connect(new StdioClientTransport({ command, args }));
const { tools } = await client.listTools();
for (const step of plan.steps) {
  let outcome;
  try {
    outcome = { result: await client.callTool({ name: step.tool, arguments: step.arguments }) };
  } catch (error) {
    if (!(error instanceof McpError)) throw error;
    outcome = { error: { code: error.code, message: error.message, data: error.data } };
  }
  outcomes.push({ ...outcome, questions: questions.splice(0) });
}
await client.close();
process.stdout.write(JSON.stringify({ tools: tools.map(({ name }) => name), outcomes }));
