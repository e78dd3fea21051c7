// mcp-login.mjs PORT: an MCP server at /mcp, and the OAuth server that guards it. Its user agrees to everything.
import http from "node:http";
import { McpServer } from "@modelcontextprotocol/sdk/server/mcp.js";
import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";
import Provider from "oidc-provider";

const origin = `http://127.0.0.1:${process.argv[2]}`, resource = `${origin}/mcp`;
const oauth = new Provider(origin, {
  clientDefaults: { application_type: "native" },
  scopes: ["notes", "offline_access"],
  issueRefreshToken: () => true,
  features: {
    devInteractions: { enabled: false },
    registration: { enabled: true },
    resourceIndicators: { useGrantedResource: () => true, getResourceServerInfo: () => ({ scope: "notes" }) },
  },
});

async function agree(request, response) {
  const { params } = await oauth.interactionDetails(request, response);
  const grant = new oauth.Grant({ accountId: "me", clientId: params.client_id });
  grant.addOIDCScope(params.scope);
  grant.addResourceScope(resource, "notes");
  await oauth.interactionFinished(request, response, { login: { accountId: "me" }, consent: { grantId: await grant.save() } });
}

async function serveTools(request, response) {
  const token = await oauth.AccessToken.find(request.headers.authorization?.replace("Bearer ", ""));
  if (!token) {
    const challenge = `Bearer resource_metadata="${origin}/.well-known/oauth-protected-resource"`;
    return response.writeHead(401, { "WWW-Authenticate": challenge }).end();
  }
  const server = new McpServer({ name: "notes", version: "1" }), transport = new StreamableHTTPServerTransport({});
  server.registerTool("whoami", {}, () => ({ content: [{ type: "text", text: token.accountId }] }));
  await server.connect(transport);
  await transport.handleRequest(request, response);
}

function route(request, response) {
  if (request.url === "/mcp") return serveTools(request, response);
  if (request.url.startsWith("/interaction/")) return agree(request, response);
  if (!request.url.includes("oauth-protected-resource")) return oauth.callback()(request, response);
  response.setHeader("Content-Type", "application/json");
  response.end(JSON.stringify({ resource, authorization_servers: [origin], scopes_supported: ["notes"] }));
}

http.createServer(route).listen(process.argv[2], "127.0.0.1", () => console.log("listening"));
