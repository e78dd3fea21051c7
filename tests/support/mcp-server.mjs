// mcp-server.mjs TOOL...: a local MCP server with no dependency. Without the right KEY, it prints the wrong one and dies.
import readline from "node:readline";

if (process.env.KEY && process.env.KEY !== "the-right-key") throw new Error(`${process.env.KEY} is refused`);
const tools = process.argv.slice(2).map((name) => ({ name, inputSchema: { type: "object" } }));
for await (const line of readline.createInterface(process.stdin)) {
  const { id, method, params } = JSON.parse(line);
  const greeting = { protocolVersion: params?.protocolVersion, capabilities: { tools: {} }, serverInfo: { name: "a", version: "1" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, result: method === "initialize" ? greeting : { tools } }));
}
