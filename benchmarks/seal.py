"""The seal: its start, what it adds to a streamed chunk, and the gateway's memory.

A streamed chunk: The median delay of 300 chunks of Chat Completions from a server on loopback to a client in the box,
  minus the delay to a client outside it.
"""

import json
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.bench import PIBOX, Bench
from benchmarks.measure import Row, container_mib, medians, run

CHUNKS = 300
# A box and its host share the monotonic clock.
CLIENT = """
import json, statistics, sys, time, urllib.request
with urllib.request.urlopen(sys.argv[1] + "/chat/completions", b'{"model": "m"}') as stream:
    sent = (float(json.loads(line[5:])["choices"][0]["delta"]["content"]) for line in stream if line.strip())
    print(statistics.median(time.monotonic() - when for when in sent) * 1000)
"""
CHUNK = b'data: {"model": "m", "choices": [{"index": 0, "delta": {"content": "%.6f"}, "finish_reason": null}]}\n\n'
CONFIG = """[seal]
max_cost = 100
[seal.providers.mock]
key_env = "THE_KEY"
url = "{}"
prices.m = {{ input = 1, output = 1 }}
"""


@contextmanager
def _streaming() -> Iterator[int]:
    def serve() -> None:
        for _ in range(2):
            with server.accept()[0] as client:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                client.recv(2**16)
                client.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
                for _ in range(CHUNKS):
                    time.sleep(0.01)
                    client.sendall(CHUNK % time.monotonic())
                client.shutdown(socket.SHUT_WR)
                client.recv(2**16)  # a request body that is left unread would reset the connection

    with socket.create_server(("127.0.0.1", 0)) as server:
        threading.Thread(target=serve, daemon=True).start()
        yield server.getsockname()[1]


def measure(bench: Bench) -> Iterator[Row]:
    sealed = bench.folder / "sealed"
    run(["cp", "-R", bench.workspace, sealed])
    there = ["env", f"PIBOX_CONFIG={sealed}/pibox.toml", "THE_KEY=sk-for-the-benchmark", str(PIBOX)]
    with _streaming() as port:
        url = f"http://127.0.0.1:{port}"
        (sealed / "pibox.local.toml").write_text(CONFIG.format(url))
        run([*there, "trust"])
        try:
            box = json.loads(run([*there, "up", "--json"]))["container"]["name"]
            base = run(
                [*there, "exec", "--", "jq", "-r", ".providers.mock.baseUrl", "/home/developer/.pi/agent/models.json"]
            )
            direct = float(run([sys.executable, "-c", CLIENT, url]))
            through = float(run([*there, "exec", "--", "python3", "-c", CLIENT, base]))
            yield Row("Added to a streamed chunk, with the meter", through - direct, 2, unit="ms")
            yield Row("The gateway's memory", container_mib(f"{box}-gateway"), 64)

            def both_down() -> None:
                run([*there, "down"])
                run([PIBOX, "down"])

            both_down()
            times = medians({"open": [PIBOX, "up"], "sealed": [*there, "up"]}, bench.runs, both_down)
            yield Row("up of a sealed box", times["sealed"], 2, "an open one", times["open"])
        finally:
            run([*there, "down"])
            home = json.loads(run([*there, "status", "--json"]))["volume"]["name"]
            run(["docker", "volume", "rm", "--force", home, home.removesuffix("home") + "spending"])
            run([PIBOX, "up"])
