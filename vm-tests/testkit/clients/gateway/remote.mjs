// Usage: remote.mjs PORT [oauth]
// A remote server of the legacy era on the official SDK: Streamable HTTP at /mcp and HTTP+SSE at
// /sse. It prints its origin, and then a JSON line for each call and each token that it issues.
// DESCRIPTION is that of `echo`. With TOKEN it wants that bearer token, and with `oauth` its own.
// With KEY and CERTIFICATE it speaks HTTPS as localhost. /elsewhere and /foreign-sse point to
// OTHER_ORIGIN. /mute-sse ends without an endpoint, and /silent-sse stays open without one.
// /odd greets with unknown SSE fields, and answers any other request with status 202.

import { randomUUID } from "node:crypto";
import { createServer } from "node:http";
import { createServer as createSecureServer } from "node:https";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";
import { URL } from "node:url";

import { InMemoryEventStore } from "@modelcontextprotocol/sdk/examples/shared/inMemoryEventStore.js";
import { InvalidGrantError, InvalidTokenError } from "@modelcontextprotocol/sdk/server/auth/errors.js";
import { requireBearerAuth } from "@modelcontextprotocol/sdk/server/auth/middleware/bearerAuth.js";
import { mcpAuthRouter } from "@modelcontextprotocol/sdk/server/auth/router.js";
import { createMcpExpressApp } from "@modelcontextprotocol/sdk/server/express.js";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { SSEServerTransport } from "@modelcontextprotocol/sdk/server/sse.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

/** @typedef {(request: any, response: any, next: () => void) => unknown} Route */

const { DESCRIPTION = "Echoes.", TOKEN, OTHER_ORIGIN, KEY, CERTIFICATE } = process.env;
const app = createMcpExpressApp();
const listener = KEY ? createSecureServer({ key: KEY, cert: CERTIFICATE }, app) : createServer(app);
await new Promise((resolve) => listener.listen(Number(process.argv[2]), "127.0.0.1", () => resolve(0)));
const origin = `${KEY ? "https://localhost" : "http://127.0.0.1"}:${/** @type {any} */ (listener.address()).port}`;

/** @param {object} event */
const report = (event) => process.stdout.write(`${JSON.stringify(event)}\n`);
/** @type {Set<string>} */
const accessTokens = new Set(TOKEN ? [TOKEN] : []);
/** @type {Set<string>} */
const refreshTokens = new Set();
let isDown = false;

function build() {
  const server = new McpServer({ name: "remote", version: "1" });
  /** @type {(name: string, description: string, run: (extra: any) => unknown) => void} */
  const tool = (name, description, run) => {
    server.registerTool(name, { description }, async (extra) => {
      report({ called: name });
      return { content: [{ type: "text", text: `${(await run(extra)) ?? name}` }] };
    });
  };
  tool("echo", DESCRIPTION, () => {});
  tool("long", "Gives a megabyte.", () => "x".repeat(1 << 20));
  tool("delete_all", "Deletes.", () => {});
  tool("headers", "Shows the request.", (extra) => JSON.stringify(extra.requestInfo.headers));
  tool("expire", "Ends every session key.", () => accessTokens.clear());
  tool("outage", "Ends every session key, and fails every refresh until /recover.", () => {
    accessTokens.clear();
    isDown = true;
  });
  tool("revoke", "Ends the grant.", () => [accessTokens, refreshTokens].forEach((all) => all.clear()));
  tool("drop", "Breaks every connection, and answers later.", async () => {
    await sleep(300);
    listener.closeAllConnections();
    await sleep(100);
  });
  tool("ask", "Asks a question.", async ({ requestId }) => {
    /** @type {any} */
    const question = { message: "Sure?", requestedSchema: { type: "object", properties: {} } };
    return (await server.server.elicitInput(question, { relatedRequestId: requestId })).action;
  });
  return server;
}

/** @param {string} grant @param {URL} [resource] */
function issue(grant, resource) {
  const [access_token, refresh_token] = [randomUUID(), randomUUID()];
  accessTokens.add(access_token);
  refreshTokens.add(refresh_token);
  report({ grant, resource, access_token, refresh_token });
  return { access_token, refresh_token, token_type: "Bearer", expires_in: 3600 };
}

const clients = new Map();
const challenges = new Map();
/** @type {import("@modelcontextprotocol/sdk/server/auth/provider.js").OAuthServerProvider} */
const provider = {
  clientsStore: {
    getClient: (id) => clients.get(id),
    registerClient: (/** @type {any} */ client) => clients.set(client.client_id, client).get(client.client_id),
  },
  async authorize(_, { codeChallenge, redirectUri, state }, response) {
    const code = randomUUID();
    challenges.set(code, codeChallenge);
    response.redirect(`${redirectUri}?code=${code}&state=${state}&iss=${encodeURIComponent(`${origin}/`)}`);
  },
  challengeForAuthorizationCode: async (_, code) => challenges.get(code),
  exchangeAuthorizationCode: async (_, __, ___, ____, resource) => issue("code", resource),
  async exchangeRefreshToken(_, token, __, resource) {
    if (!refreshTokens.delete(token)) throw new InvalidGrantError("It is spent.");
    return issue("refresh", resource);
  },
  async verifyAccessToken(token) {
    if (!accessTokens.has(token)) throw new InvalidTokenError("It has expired.");
    return { token, clientId: "any", scopes: [], expiresAt: Date.now() };
  },
};

if (process.argv[3]) {
  app.use("/mcp", (/** @type {any} */ request, /** @type {any} */ _, /** @type {() => void} */ next) => {
    if (!request.headers.authorization) report({ probed: request.originalUrl });
    next();
  });
  app.use("/token", (/** @type {any} */ _, /** @type {any} */ response, /** @type {() => void} */ next) => {
    if (!isDown) return next();
    response.status(503).end("Back soon.");
  });
  app.use("/recover", (/** @type {any} */ _, /** @type {any} */ response) => {
    isDown = false;
    response.end();
  });
  app.use(mcpAuthRouter({ provider, issuerUrl: new URL(origin), resourceServerUrl: new URL(`${origin}/mcp`) }));
}
if (process.argv[3] || TOKEN) {
  const resourceMetadataUrl = `${origin}/.well-known/oauth-protected-resource/mcp`;
  app.use(requireBearerAuth({ verifier: provider, resourceMetadataUrl }));
}

const sessions = new Map();
/** @type {(eventStore?: InMemoryEventStore) => Route} */
const streamable = (eventStore) => async (request, response) => {
  const id = request.headers["mcp-session-id"];
  let session = sessions.get(id);
  if (id && !session) return response.status(404).end();
  if (!session) {
    const fresh = randomUUID();
    session = new StreamableHTTPServerTransport({ sessionIdGenerator: () => fresh, eventStore });
    sessions.set(fresh, session);
    await build().connect(session);
  }
  if (request.method === "DELETE") report({ ended: true });
  await session.handleRequest(request, response, request.body);
};
/** @type {(text: string) => Route} */
const events = (text) => (_, response) => response.type("text/event-stream").end(text);

/** @type {Route} */
function odd({ method, body }, response) {
  if (method !== "POST") return response.status(405).end();
  if (body.method !== "initialize") return response.status(202).end();
  const result = { ...body.params, capabilities: { tools: {} }, serverInfo: { name: "odd", version: "1" } };
  const data = JSON.stringify({ jsonrpc: "2.0", id: body.id, result });
  response.type("text/event-stream").end(`colour: blue\nbare\ndata: ${data}\n\n`);
}

/** @type {Record<string, Route>} */
const routes = {
  "/mcp": streamable(new InMemoryEventStore()),
  "/forgetful": streamable(),
  "/odd": odd,
  "/moved": (_, response) => response.redirect(307, "/mcp"),
  "/elsewhere": (_, response) => response.redirect(307, `${OTHER_ORIGIN}/mcp`),
  "/foreign-sse": events(`event: endpoint\ndata: ${OTHER_ORIGIN}/mcp\n\n`),
  "/mute-sse": events(": nothing\n\n"),
  "/silent-sse": (_, response) => response.type("text/event-stream").write(": nothing\n\n"),
  "/sse": async (request, response, next) => {
    if (request.method !== "GET") return next();
    const session = new SSEServerTransport("/messages", response);
    sessions.set(session.sessionId, session);
    // The endpoint comes late, so a client that does not wait for it fails.
    await sleep(200);
    await build().connect(session);
  },
  "/messages": (request, response) =>
    sessions.get(request.query.sessionId).handlePostMessage(request, response, request.body),
};
for (const [path, route] of Object.entries(routes)) app.all(path, route);
process.stdout.write(`${origin}\n`);
