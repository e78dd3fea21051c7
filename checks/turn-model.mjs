// The model for a turn: a server on loopback that speaks OpenAI's chat protocol, so that pi builds real requests.
import http from "node:http";

// `answer` gets the body of a request, and returns the tool call to make, or nothing to end with text.
export async function serveModel(answer) {
  const server = http.createServer(async (request, response) => {
    const call = answer(JSON.parse(Buffer.concat(await request.toArray())));
    const made = call && { name: call.tool, arguments: JSON.stringify(call.input) };
    const choice = call
      ? { delta: { tool_calls: [{ index: 0, id: call.id, type: "function", function: made }] }, finish_reason: "tool_calls" }
      : { delta: { content: "Done." }, finish_reason: "stop" };
    response.writeHead(200, { "content-type": "text/event-stream", connection: "close" });
    response.end(`data: ${JSON.stringify({ choices: [{ index: 0, ...choice }] })}\n\ndata: [DONE]\n\n`);
  });
  await new Promise((resolve) => server.listen(0, "127.0.0.1", resolve));
  server.unref();
  return { api: "openai-completions", baseUrl: `http://127.0.0.1:${server.address().port}/v1` };
}
