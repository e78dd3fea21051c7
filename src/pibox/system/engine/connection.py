"""Connects the docker SDK through `docker system dial-stdio`.

That always reaches the engine which the user's `docker` reaches, whatever their context, TLS or ssh set-up, and it
works on a host as well. The SDK's own choice can differ: it takes an unknown context for the default socket.
"""

from functools import cache
from typing import Any, NamedTuple

import docker
import requests
import urllib3
from docker.transport.unixconn import UnixHTTPAdapter

from pibox.system.engine.docker_cli import ANSWER_TIME, Engine
from pibox.system.machine import Machine

NEWEST_API = (1, 51)  # 1.52 changes the answer about disk usage
# Podman has no daemon, so it serves its API for as long as this connection lasts. A remote Podman needs no service.
# A rootless service has been seen to outlive the kill, so it also ends after an idle hour.
THROUGH_SERVICE = """
case $("$0" --version 2>/dev/null) in Docker*) exec "$0" system dial-stdio ;; esac
folder=$(mktemp -d /tmp/pibox-XXXXXXXX) || exit
"$0" system service --time=3600 "unix://$folder/api" </dev/null >/dev/null 2>&1 &
trap 'kill $!; rm -rf "$folder"' EXIT
trap exit HUP TERM
while [ ! -S "$folder/api" ] && kill -0 $!; do sleep 0.02; done
if [ -S "$folder/api" ]; then set -- --url "unix://$folder/api"; fi
"$0" "$@" system dial-stdio
"""


class Connection(NamedTuple):
    client: docker.APIClient
    is_podman: bool


class _Adapter(UnixHTTPAdapter):
    def __init__(self, machine: Machine, command: list[str]) -> None:
        super().__init__("")

        class ThroughCommand(urllib3.connection.HTTPConnection):
            def connect(self) -> None:
                self.sock = machine.connect(command)

        self._pool = urllib3.HTTPConnectionPool("localhost", maxsize=4)
        self._pool.ConnectionCls = ThroughCommand

    def get_connection(self, url: Any, proxies: Any = None) -> Any:
        return self._pool


@cache
def connect(engine: Engine) -> Connection:
    machine, program = engine.machine, engine.program
    is_plain_docker = program == "docker" and not machine.host
    command = ["env", program, "system", "dial-stdio"] if is_plain_docker else ["sh", "-c", THROUGH_SERVICE, program]
    adapter = _Adapter(machine, command)
    ping = requests.Request("GET", "http://localhost/_ping").prepare()
    answer = adapter.send(ping, timeout=ANSWER_TIME)
    answer.raise_for_status()
    version = min(tuple(map(int, answer.headers["Api-Version"].split("."))), NEWEST_API)
    _ = answer.content  # reading it frees the connection for the next request
    client = docker.APIClient("unix:///unused", ".".join(map(str, version)), timeout=ANSWER_TIME)
    client.trust_env = False
    client.mount("http+docker://", adapter)
    return Connection(client, "Libpod-Api-Version" in answer.headers)
