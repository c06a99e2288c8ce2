// Usage: reference.mjs (stdio | http) [modern]
// The server that the conformance suite asks for, on the official SDK. It speaks both eras, or
// only the newer one. Over HTTP it prints its URL.

import { randomBytes, randomUUID } from "node:crypto";
import { createServer } from "node:http";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";

import { toNodeHandler } from "@modelcontextprotocol/node";
import * as sdk from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";

/** @typedef {(given: any, context: sdk.ServerContext, server: sdk.Server) => any} Handler */

const [transport, only] = process.argv.slice(2);
const { inputRequired } = sdk;
const states = sdk.createRequestStateCodec({ key: randomBytes(32) });
const pixel = { type: "image", mimeType: "image/png", data: "iVBORw0KGgo=" };

/** @param {unknown} value */
const words = (value) => ({ type: "text", text: `${value}` });
/** @param {unknown} value */
const said = (value) => ({ content: [words(typeof value === "string" ? value : JSON.stringify(value))] });
/** @param {string} uri */
const embedded = (uri) => ({ type: "resource", resource: { uri, mimeType: "text/plain", text: "Inside." } });
/** @param {object[]} contents */
const prompt = (...contents) => ({ messages: contents.map((content) => ({ role: "user", content })) });
/** @param {string} message @param {any} properties */
const form = (message, properties) =>
  inputRequired.elicit({ message, requestedSchema: { type: "object", properties } });
/** @param {string} field */
const field = (field) => form(`Your ${field}?`, { [field]: { type: "string" } });
/** @param {string} text */
const sample = (text) =>
  inputRequired.createMessage({ messages: [{ role: "user", content: { type: "text", text } }], maxTokens: 9 });
/** @param {string} key */
const titled = (key) => ({ [key]: [1, 2].map((n) => ({ const: `value${n}`, title: `Choice ${n}` })) });

/**
 * Asks until every request is answered. The SDK makes requests of it for a legacy client.
 * @param {sdk.ServerContext} context @param {Record<string, any>} inputRequests
 * @param {string} [state] @param {(answers: unknown) => object} [finish]
 */
async function needs(context, inputRequests, state, finish = said) {
  const answers = context.mcpReq.inputResponses ?? {};
  if (Object.keys(inputRequests).every((key) => key in answers)) {
    return finish({ answers, state: context.mcpReq.requestState() });
  }
  return inputRequired({ inputRequests, requestState: state && (await states.mint(state)) });
}

/** @type {(list: "tools" | "prompts") => Handler} */
const change = (list) => async (_, __, server) => {
  handler?.notify[`${list}Changed`]();
  await server.notification({ method: `notifications/${list}/list_changed` });
  return said("changed");
};

/** @param {unknown} _ @param {sdk.ServerContext} context */
const logThrice = async (_, context) => {
  for (const step of ["started", "working", "done"]) {
    await context.mcpReq.log("info", step);
    await sleep(20);
  }
  return said("logged");
};

/** @type {Record<string, Handler>} */
const tools = {
  test_simple_text: () => said("Some text."),
  test_image_content: () => ({ content: [pixel] }),
  test_audio_content: () => ({ content: [{ type: "audio", mimeType: "audio/wav", data: "UklGRg==" }] }),
  test_embedded_resource: () => ({ content: [embedded("test://embedded-resource")] }),
  test_multiple_content_types: () => ({ content: [words("Three."), pixel, embedded("test://mixed")] }),
  test_error_handling: () => ({ ...said("It fails on purpose."), isError: true }),
  test_tool_with_logging: logThrice,
  test_logging_tool: logThrice,
  test_tool_with_progress: async (_, { mcpReq }) => {
    const progressToken = mcpReq._meta?.progressToken;
    for (const progress of progressToken === undefined ? [] : [0, 50, 100]) {
      await mcpReq.notify({ method: "notifications/progress", params: { progressToken, progress, total: 100 } });
      await sleep(20);
    }
    return said("progressed");
  },
  test_sampling: (given, context) => needs(context, { reply: sample(given.prompt) }),
  test_elicitation: (given, context) =>
    needs(context, { reply: form(given.message, { username: { type: "string" }, email: { type: "string" } }) }),
  test_elicitation_sep1034_defaults: (_, context) =>
    needs(context, {
      reply: form("Defaults?", {
        name: { type: "string", default: "John Doe" },
        age: { type: "integer", default: 30 },
        score: { type: "number", default: 95.5 },
        status: { type: "string", enum: ["active", "inactive", "pending"], default: "active" },
        verified: { type: "boolean", default: true },
      }),
    }),
  test_elicitation_sep1330_enums: (_, context) =>
    needs(context, {
      reply: form("Choices?", {
        untitledSingle: { type: "string", enum: ["option1", "option2"] },
        titledSingle: { type: "string", ...titled("oneOf") },
        legacyEnum: { type: "string", enum: ["opt1", "opt2"], enumNames: ["One", "Two"] },
        untitledMulti: { type: "array", items: { type: "string", enum: ["option1", "option2"] } },
        titledMulti: { type: "array", items: titled("anyOf") },
      }),
    }),
  test_missing_capability: (_, context) => needs(context, { reply: sample("Anything?") }),
  test_streaming_elicitation: (_, context) => needs(context, { reply: field("name") }),
  test_trigger_tool_change: change("tools"),
  test_trigger_prompt_change: change("prompts"),
  test_input_required_result_elicitation: (_, context) => needs(context, { user_name: field("name") }),
  test_input_required_result_sampling: (_, context) => needs(context, { capital_question: sample("Capital?") }),
  test_input_required_result_list_roots: (_, context) => needs(context, { client_roots: inputRequired.listRoots() }),
  test_input_required_result_request_state: (_, context) =>
    needs(context, { confirm: form("Sure?", { ok: { type: "boolean" } }) }, "state-ok"),
  test_input_required_result_tampered_state: (_, context) => needs(context, { confirm: field("name") }, "signed"),
  test_input_required_result_multiple_inputs: (_, context) =>
    needs(context, { user_name: field("name"), greeting: sample("Hello?"), client_roots: inputRequired.listRoots() }, "all"),
  test_input_required_result_multi_round: (_, context) => {
    const isSecond = context.mcpReq.inputResponses?.step1 || context.mcpReq.requestState() === "second";
    return isSecond ? needs(context, { step2: field("colour") }, "second") : needs(context, { step1: field("name") }, "first");
  },
  test_input_required_result_capabilities: (_, context) => {
    const offered = /** @type {any} */ (context.mcpReq.envelope)?.[sdk.CLIENT_CAPABILITIES_META_KEY] ?? {};
    return needs(context, { ...(offered.sampling && { s: sample("Hm?") }), ...(offered.elicitation && { e: field("name") }) });
  },
  mirrored: (given) => said(given),
  touch: async (_, __, server) => {
    handler?.notify.resourceUpdated("test://static-text");
    await server.sendResourceUpdated({ uri: "test://static-text" });
    return said("touched");
  },
};

/** @type {Record<string, Handler>} */
const prompts = {
  test_simple_prompt: () => prompt(words("A prompt.")),
  test_prompt_with_arguments: ({ arg1, arg2 }) => prompt(words(`arg1='${arg1}', arg2='${arg2}'`)),
  test_prompt_with_embedded_resource: ({ resourceUri }) => prompt(embedded(resourceUri), words("Read it.")),
  test_prompt_with_image: () => prompt(pixel, words("Look at it.")),
  test_input_required_result_prompt: (_, context) =>
    needs(context, { user_context: field("context") }, undefined, () => prompt(words("With context."))),
};

/** @param {string} name */
const entry = (name) => ({ name, description: "For a test." });
/** @type {any} */
const mirroredSchema = { type: "object", properties: { city: { type: "string", "x-mcp-header": "City" } } };

function build() {
  const changing = { listChanged: true };
  const resources = { ...changing, subscribe: true };
  const server = new sdk.Server(
    { name: "reference", version: "1" },
    {
      capabilities: { tools: changing, prompts: changing, resources, completions: {}, logging: {} },
      requestState: { verify: states.verify },
    },
  );
  /** @type {(all: Record<string, Handler>) => (request: any, context: sdk.ServerContext) => any} */
  const dispatch = (all) => ({ params }, context) => {
    if (!all[params.name]) throw new sdk.ProtocolError(-32602, `There is no ${params.name}`);
    return all[params.name](params.arguments ?? {}, context, server);
  };
  server.setRequestHandler("tools/call", dispatch(tools));
  server.setRequestHandler("prompts/get", dispatch(prompts));
  server.setRequestHandler("tools/list", () => ({
    tools: Object.keys(tools).map((name) => ({
      ...entry(name),
      inputSchema: name === "mirrored" ? mirroredSchema : { type: "object" },
    })),
  }));
  server.setRequestHandler("prompts/list", () => ({ prompts: Object.keys(prompts).map(entry) }));
  server.setRequestHandler("resources/list", () => ({
    resources: ["static-text", "static-binary"].map((name) => ({ ...entry(name), uri: `test://${name}` })),
  }));
  server.setRequestHandler("resources/templates/list", () => ({
    resourceTemplates: [{ ...entry("data"), uriTemplate: "test://template/{id}/data" }],
  }));
  server.setRequestHandler("resources/read", ({ params: { uri } }) => {
    if (!/^test:\/\/(static-|template\/)/.test(uri)) throw new sdk.ResourceNotFoundError(uri);
    const binary = { uri, mimeType: pixel.mimeType, blob: pixel.data };
    return { contents: [uri.endsWith("binary") ? binary : { uri, mimeType: "text/plain", text: uri }] };
  });
  server.setRequestHandler("resources/subscribe", () => ({}));
  server.setRequestHandler("resources/unsubscribe", () => ({}));
  server.setRequestHandler("completion/complete", () => ({ completion: { values: ["paris"] } }));
  return server;
}

const handler = transport === "http" ? sdk.createMcpHandler(build, { legacy: "reject" }) : undefined;
/** @type {Map<string | null, sdk.WebStandardStreamableHTTPServerTransport>} */
const sessions = new Map();

/** @param {Request} request @param {sdk.McpHttpHandler} modern */
async function fetch(request, modern) {
  const refusal = sdk.hostHeaderValidationResponse(request, sdk.localhostAllowedHostnames());
  if (refusal) return refusal;
  if (only || !(await sdk.isLegacyRequest(request))) return modern.fetch(request);
  let session = sessions.get(request.headers.get("mcp-session-id"));
  if (!session) {
    const id = randomUUID();
    session = new sdk.WebStandardStreamableHTTPServerTransport({ sessionIdGenerator: () => id });
    sessions.set(id, session);
    await build().connect(session);
  }
  return session.handleRequest(request);
}

if (handler) {
  const listener = createServer(toNodeHandler({ fetch: (request) => fetch(request, handler) }));
  listener.listen(0, "127.0.0.1", () => {
    const { port } = /** @type {import("node:net").AddressInfo} */ (listener.address());
    process.stdout.write(`http://127.0.0.1:${port}/mcp\n`);
  });
} else {
  serveStdio(build, { legacy: only ? "reject" : "serve" });
}
