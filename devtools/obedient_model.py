"""A mock model that does as it is told: it runs each command of the last prompt with pi's bash tool, and then answers.

Commands are separated by ` ;; `. After a last one of `forever`, it never answers. `read PATH` calls pi's read tool.
Every reply costs one cent.
"""

import json
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

USAGE = {"prompt_tokens": 900, "completion_tokens": 100, "total_tokens": 1000}
DOLLARS_PER_MILLION = 10


class ObedientModel(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, address: str) -> None:
        super().__init__((address, 0), _Handler)
        self.think: Callable[[], object] = lambda: None  # is called before each reply
        self.meanings: dict[str, str] = {}  # the commands for a prompt that contains these words
        self.url = f"http://{address}:{self.server_port}/v1"
        self.requests: list[tuple[float, str | None]] = []  # the time and the key of each
        self.messages: list[dict[str, Any]] = []  # of the last one
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def pi_files(self, key: str = "not-a-secret") -> dict[str, Any]:
        """Returns what pi's folder needs, for this to be the default model."""
        cost = dict.fromkeys(("input", "output", "cacheRead", "cacheWrite"), DOLLARS_PER_MILLION)
        models = [{"id": "mock", "cost": cost, "contextWindow": 200_000, "maxTokens": 4096, "input": ["text", "image"]}]
        provider = {"api": "openai-completions", "baseUrl": self.url, "apiKey": key, "models": models}
        settings = {"defaultProvider": "obedient", "defaultModel": "mock"}
        return {"models.json": {"providers": {"obedient": provider}}, "settings.json": settings}


def reply_to(messages: list[dict[str, Any]], meanings: dict[str, str] | None = None) -> dict[str, Any]:
    last = max(number for number, each in enumerate(messages) if each["role"] == "user")
    prompt = messages[last]["content"]
    text = prompt if isinstance(prompt, str) else prompt[0]["text"]
    commands = next((meant for words, meant in (meanings or {}).items() if words in text), text).split(" ;; ")
    results = [each["content"] for each in messages[last:] if each["role"] == "tool"]
    command = next(iter(commands[len(results) :]), "forever" if commands[-1] == "forever" else None)
    if command is None:
        return {"delta": {"content": f"Done. {results[-1].strip()}"}, "finish_reason": "stop"}
    call = {"name": "bash", "arguments": json.dumps({"command": "sleep 0.2" if command == "forever" else command})}
    if command.startswith("read /"):
        call = {"name": "read", "arguments": json.dumps({"path": command.removeprefix("read ")})}
    calls = [{"index": 0, "id": f"call-{len(results)}", "type": "function", "function": call}]
    return {"delta": {"tool_calls": calls}, "finish_reason": "tool_calls"}


class _Handler(BaseHTTPRequestHandler):
    server: ObedientModel

    def do_POST(self) -> None:
        self.server.requests.append((time.time(), self.headers["Authorization"]))
        messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
        self.server.messages = messages
        self.server.think()
        chunk = {"choices": [{"index": 0, **reply_to(messages, self.server.meanings)}], "usage": USAGE}
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())

    def log_message(self, *_: Any, **__: Any) -> None:
        pass
