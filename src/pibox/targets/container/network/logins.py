"""The helper containers in which pi keeps the user's logins. Only they mount the volume with the refresh tokens."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from pibox.core import resources
from pibox.image.login_image import login_image, user_id
from pibox.project.approved import ApprovedProject
from pibox.project.config.destinations import Destination
from pibox.system.engine import docker_api, docker_cli, labels, owned, spec
from pibox.system.engine.info import engine_info
from pibox.system.engine.objects import Mount
from pibox.system.engine.spec import ContainerSpec
from pibox.targets.container.box import Box
from pibox.targets.container.network import relay
from pibox.targets.container.network.outer_proxy import outer_proxy_of
from pibox.targets.container.volume.helper import PYTHON
from pibox_entry import login_helper

TOKENS = login_helper.SOCKET.rpartition("/")[0]
RENEWAL_TIME = 30  # pi gives a renewal 15 s
LOGIN_TIME = 3600

Logins = dict[str, str]  # the kind of each provider's login


def volume() -> str:
    return f"pibox-logins-{user_id()}"


def create_tokens_volume(box: str) -> Mount:
    """The helper's socket has a volume of its own, because the box can connect to any socket that it sees."""
    mount = Mount("volume", f"{box}-{relay.LOGINS}", TOKENS, no_copy=True)
    owned.create_volume(labels.RELAY, mount.source, box)
    return mount


def command(*arguments: str) -> list[str]:
    """The source is passed whole, so that an image from an earlier pibox still works."""
    return [PYTHON, "-IS", "-c", (resources.ENTRY / "login_helper.py").read_text("utf-8"), *arguments]


def _way_out(project: ApprovedProject) -> tuple[str, Destination | None]:
    """Returns the helper's network, and the proxy as it is named there."""
    proxy, network = outer_proxy_of(project.config), project.config.box.network
    if not (proxy and proxy.server.is_on_loopback):
        return network, proxy.server if proxy else None
    outside_vm = engine_info().host_in_a_vm
    return ("bridge", proxy.server._replace(host=outside_vm)) if outside_vm else ("host", proxy.server)


def _helper(image: str, network: str, running: list[str]) -> ContainerSpec:
    owned.create_volume(labels.LOGINS, volume(), "1")
    return ContainerSpec(
        image,
        running[1:],
        entrypoint=running[0],
        mounts=[Mount("volume", volume(), login_helper.FOLDER, no_copy=True)],
        network=network,
        reaches_host=network not in ("host", "none"),
        extra=["--no-healthcheck", "--log-driver=none", "--ulimit=core=0"],
    )


def _load(container: str, project: ApprovedProject, keys: Mapping[str, str], *arguments: str) -> Logins:
    proxy, server = outer_proxy_of(project.config), _way_out(project)[1]
    login = f"{proxy.escaped_login(keys)}@" if proxy and proxy.login(keys) else ""
    address = f"http://{login}{server}\n" if server else "\n"
    done = docker_cli.run("exec", "-i", container, *command("load", *arguments), stdin=address.encode(), timeout=90)
    return dict(json.loads(done.stdout))


def serve(project: ApprovedProject, box: Box, keys: Mapping[str, str]) -> Logins:
    """Starts the helper that gives this box's gateway its tokens, unless it is running."""
    name, helper = f"{box.name}-{relay.LOGINS}", _helper(login_image(project), _way_out(project)[0], command("serve"))
    digest = hashlib.sha256(repr((helper, box.run_id)).encode()).hexdigest()
    found = docker_api.container(name)
    if not (found and found.running and found.labels.get(labels.RELAY) == digest):
        relay.remove(box.name, [relay.LOGINS])
        sockets = [create_tokens_volume(box.name), relay.sockets_mount(box.name)._replace(read_only=True, no_copy=True)]
        extra = [*helper.extra, f"--stop-timeout={RENEWAL_TIME}"]
        marks = {labels.RELAY: digest}
        spec.launch(replace(helper, name=name, labels=marks, mounts=[*helper.mounts, *sockets], extra=extra))
    return _load(name, project, keys, "wait")


def fingerprints(box: str) -> dict[str, tuple[str, int, str]] | None:
    """Returns how each token begins, its length and its digest. None means that the box's helper does not run."""
    done = docker_cli.run("exec", f"{box}-{relay.LOGINS}", *command("fingerprints"), check=False)
    return None if done.status else dict(json.loads(done.stdout))


@contextmanager
def for_a_command(project: ApprovedProject, keys: Mapping[str, str], *, renew: bool) -> Iterator[str]:
    """Yields the name of a helper in which `pibox login` can run pi."""
    network = _way_out(project)[0]
    waiting = ["/bin/sleep", str(LOGIN_TIME)]
    helper = _helper(login_image(project, renew=renew), "bridge" if network == "none" else network, waiting)
    with owned.throwaway("login", replace(helper, extra=[*helper.extra, "--rm", "--stop-timeout=0"])) as named:
        spec.launch(named)
        _load(named.name, project, keys)
        yield named.name


def listed(container: str) -> Logins:
    return dict(json.loads(docker_cli.run("exec", container, *command("list"), timeout=90).stdout))
