// editor.mjs PROMPT COMMAND...: an ACP client that sends one prompt, and prints all that the agent has asked of it.
import { spawn } from "node:child_process";
import { Readable, Writable } from "node:stream";
import { ClientSideConnection, ndJsonStream, PROTOCOL_VERSION } from "@agentclientprotocol/sdk";

const [text, program, ...words] = process.argv.slice(2), seen = { said: "", commands: [] };
const agent = spawn(program, words, { stdio: ["pipe", "pipe", "inherit"] });
const editor = {
  sessionUpdate: ({ update }) => void (update.sessionUpdate === "agent_message_chunk" && (seen.said += update.content.text)),
  requestPermission: () => ({ outcome: { outcome: "cancelled" } }),
  createTerminal: ({ command }) => ({ terminalId: `${seen.commands.push(command)}` }),
};
const connection = new ClientSideConnection(() => editor, ndJsonStream(Writable.toWeb(agent.stdin), Readable.toWeb(agent.stdout)));
await connection.initialize({ protocolVersion: PROTOCOL_VERSION, clientCapabilities: { terminal: true } });
const { sessionId } = await connection.newSession({ cwd: process.cwd(), mcpServers: [] });
console.log(JSON.stringify({ ...(await connection.prompt({ sessionId, prompt: [{ type: "text", text }] })), ...seen }));
agent.stdin.end();
