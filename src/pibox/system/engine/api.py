"""The engine's containers, images, volumes and networks, through the docker SDK.

It connects through `docker system dial-stdio`. That always reaches the engine which the user's `docker` reaches, also
on a host. The SDK's own choice can differ: it takes an unknown context for the default socket.

A lookup returns None only if the engine answers and has no such object. Only `owned` may call the removals.
"""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, NamedTuple

import docker
import requests
import urllib3
from docker.errors import APIError, NotFound
from docker.transport.unixconn import UnixHTTPAdapter

from pibox.core.errors import StepFailed, Unreachable
from pibox.system.engine import ANSWER_TIME, Engine
from pibox.system.engine.objects import Container, Image, Network, Volume, image_id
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
START_TIME = 120
REMOVAL_TIME = 3600  # for a volume with millions of files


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


class Missing(StepFailed):
    """The engine has no such object."""


class EngineApi:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @contextmanager
    def _request(self, action: str, timeout: int = ANSWER_TIME) -> Iterator[docker.APIClient]:
        """Yields the client, and turns the SDK's errors into pibox's."""
        try:
            client = copy.copy(connect(self.engine).client)  # which shares the connections, but not the time-out
            client.timeout = timeout
            yield client
        except APIError as error:
            kind = Missing if isinstance(error, NotFound) else StepFailed
            raise kind("engine", f"`{self.engine.program} {action}` failed: {error.explanation}") from None
        except requests.Timeout:
            raise self.engine.no_answer(action, timeout) from None
        except requests.RequestException:
            self.engine.require()  # the CLI says best why there is no engine
            message = f"The connection to the engine broke during `{self.engine.program} {action}`."
            raise Unreachable("no-engine", message, "Run this again.") from None

    def is_podman(self) -> bool:
        with self._request("version"):
            return connect(self.engine).is_podman

    def info(self) -> dict[str, Any]:
        with self._request("info") as client:
            return dict(client.info())

    def container(self, name: str) -> Container | None:
        with suppress(Missing), self._request("inspect") as client:
            return Container.parse(self.engine, client.inspect_container(name))
        return None

    def containers(self, *, label: str = "", volume: str = "") -> list[Container]:
        """Returns the containers with this label, or on this volume, whether or not they run."""
        with self._request("ps") as client:
            listed = client.containers(all=True, filters={"label": label} if label else {"volume": volume})
        return list(filter(None, (self.container(each["Id"]) for each in listed)))

    def start(self, container_id: str) -> None:
        with self._request("start", START_TIME) as client:
            client.start(container_id)

    def stop(self, running: Container, seconds: int | None = None) -> None:
        """After that many seconds, or else after the container's own stop time, the engine kills it."""
        if running.state == "paused":  # Podman does not stop a paused container
            with suppress(StepFailed):
                self.unpause(running.id)
        with self._request("stop", START_TIME + (running.stop_time or 0)) as client:
            client.stop(running.id, timeout=seconds)

    def pause(self, container_id: str) -> None:
        with self._request("pause") as client:
            client.pause(container_id)

    def unpause(self, container_id: str) -> None:
        with self._request("unpause") as client:
            client.unpause(container_id)

    def rename(self, container_id: str, name: str) -> None:
        with self._request("rename") as client:
            client.rename(container_id, name)

    def processes(self, container_id: str, timeout: int) -> list[list[str]]:
        """Returns the process id, the parent's id and the command of each process."""
        columns = "pid,ppid,args" if self.is_podman() else "-o pid,ppid,args"
        with self._request("top", timeout) as client:
            rows = client.top(container_id, columns)["Processes"]
        return [" ".join(row).strip().split(None, 2) for row in rows]

    def remove_container(self, container_id: str, *, with_anonymous_volumes: bool) -> None:
        with self._request("rm", REMOVAL_TIME) as client:
            client.remove_container(container_id, v=with_anonymous_volumes, force=True)

    def image(self, name: str) -> Image | None:
        with suppress(Missing), self._request("image inspect") as client:
            return Image.parse(client.inspect_image(name))  # type: ignore[no-untyped-call]
        return None

    def own_image(self, name: str) -> Image | None:
        """Returns the image only if this version of pibox can run its commands in it."""
        found = self.image(name)
        return found if found and found.speaks_our_protocol else None

    def images(self, label: str) -> list[Image]:
        with self._request("images") as client:
            return [Image.parse(each) for each in client.images(filters={"label": label})]

    def images_in_use(self) -> set[str]:
        with self._request("ps") as client:
            return {image_id(each["ImageID"]) for each in client.containers(all=True)}

    def tag(self, source: str, name: str) -> None:
        if self.is_podman():  # its API would put a short name under docker.io, and its CLI puts it under localhost
            self.engine.run("tag", source, name)
            return
        repository = re.sub(r":[^/]+$", "", name)
        with self._request("tag") as client:
            client.tag(source, repository, name.removeprefix(repository).lstrip(":") or None)

    def remove_image(self, name: str, *, keep_layers: bool) -> None:
        with self._request("rmi", REMOVAL_TIME) as client:
            client.remove_image(name, noprune=keep_layers)

    def volume(self, name: str) -> Volume | None:
        with suppress(Missing), self._request("volume inspect") as client:
            found = client.inspect_volume(name)
            if found["Name"] == name:  # Podman also answers to the start of a name
                return Volume(name, found["Labels"] or {})
        return None

    def volumes(self) -> list[Volume]:
        with self._request("volume ls") as client:
            return [Volume(each["Name"], each["Labels"] or {}) for each in client.volumes()["Volumes"] or []]

    def volume_sizes(self) -> dict[str, int]:
        """Returns no sizes if the engine cannot say, as when it is counting for someone else."""
        with suppress(StepFailed), self._request("system df", 600) as client:
            client.params = {"type": "volume"}  # sizing the images and the build cache too takes seconds
            sizes = {each["Name"]: each["UsageData"]["Size"] for each in client.df()["Volumes"] or []}
            return {name: size for name, size in sizes.items() if size >= 0}
        return {}

    def create_volume(self, name: str, labels: dict[str, str]) -> None:
        with self._request("volume create") as client:
            client.create_volume(name, labels=labels)

    def remove_volume(self, name: str) -> None:
        with self._request("volume rm", REMOVAL_TIME) as client:
            client.remove_volume(name)

    def network(self, name: str) -> Network | None:
        with suppress(Missing), self._request("network inspect") as client:
            found = client.inspect_network(name)
            subnets = (found.get("IPAM") or {}).get("Config") or [{}]
            return Network(found["Name"], found["Labels"] or {}, subnets[0].get("Gateway"))
        return None

    def networks(self) -> list[Network]:
        with self._request("network ls") as client:
            return [Network(each["Name"], each["Labels"] or {}, None) for each in client.networks()]

    def create_network(self, name: str, labels: dict[str, str]) -> None:
        with self._request("network create") as client:
            client.create_network(name, driver="bridge", labels=labels, check_duplicate=True)

    def remove_network(self, name: str) -> None:
        with self._request("network rm") as client:
            client.remove_network(name)
