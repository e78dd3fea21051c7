"""The helper containers in which pi keeps the user's logins. Only they mount the volume with the refresh tokens."""

import hashlib
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace

import nodesemver

from pibox.core.errors import StepFailed
from pibox.core.inputs import digest_of
from pibox.core.paths import data_folder
from pibox.image.build import build
from pibox.image.builder import one_build_of
from pibox.image.resolver import pin
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import Destination
from pibox.project.lock.pair import current_lock
from pibox.project.pinning import LockOptions
from pibox.system.engine import Engine, labels, owned, spec
from pibox.system.engine.objects import Mount
from pibox.system.engine.spec import ContainerSpec
from pibox.system.exec import Exec
from pibox.targets.box.seal import box_config, outer_proxy_of
from pibox.targets.container import relay, sidecars
from pibox.targets.container.box import Box
from pibox.targets.container.sidecars import Sidecar
from pibox_entry import login_helper
from pibox_entry.protocol import PROGRAM

log = logging.getLogger(__name__)

TOKENS = login_helper.SOCKET.rpartition("/")[0]
RENEWAL_TIME = 30  # pi gives a renewal 15 s
LOGIN_TIME = 3600
Logins = dict[str, str]  # the kind of each provider's login
OLDEST_PI = "1.5.1"  # the first with `pi auth login`


def volume() -> str:
    return f"pibox-logins-{user_id()}"


def create_tokens_volume(engine: Engine, box: str) -> Mount:
    """The helper's socket has a volume of its own, because the box can connect to any socket that it sees."""
    mount = Mount("volume", f"{box}-{relay.LOGINS}", TOKENS, no_copy=True)
    owned.create_volume(engine, labels.RELAY, mount.source, box)
    return mount


def _way_out(project: ApprovedProject) -> tuple[str, Destination | None]:
    """Returns the helper's network, and the proxy as it is named there."""
    proxy, network = outer_proxy_of(box_config(project)), project.config.box.network
    if not (proxy and proxy.server.is_on_loopback):
        return network, proxy.server if proxy else None
    outside_vm = project.engine.info.host_in_a_vm
    return ("bridge", proxy.server._replace(host=outside_vm)) if outside_vm else ("host", proxy.server)


def _helper(engine: Engine, image: str, network: str, running: list[str]) -> ContainerSpec:
    owned.create_volume(engine, labels.LOGINS, volume(), "1")
    return ContainerSpec(
        image,
        running[1:],
        entrypoint=running[0],
        mounts=[Mount("volume", volume(), login_helper.FOLDER, no_copy=True)],
        network=network,
        reaches_host=network not in ("host", "none"),
        extra=["--no-healthcheck", "--log-driver=none", "--ulimit=core=0"],
    )


def _load(container: str, project: ApprovedProject, keys: Mapping[str, str], *, wait: bool = False) -> Logins:
    proxy, server = outer_proxy_of(box_config(project)), _way_out(project)[1]
    login = f"{proxy.escaped_login(keys)}@" if proxy and proxy.login(keys) else ""
    address = f"http://{login}{server}" if server else ""
    return dict(project.engine.exec_in(container).call("logins.load", proxy=address, wait=wait))


def serve(project: ApprovedProject, box: Box, keys: Mapping[str, str]) -> Logins:
    """Starts the helper that gives this box's gateway its tokens, unless it is running."""
    engine, name = box.engine, f"{box.name}-{relay.LOGINS}"
    helper = _helper(engine, login_image(project), _way_out(project)[0], [PROGRAM, "logins.serve"])

    def launch(marks: dict[str, str]) -> None:
        sockets = relay.sockets_mount(box.name)._replace(read_only=True, no_copy=True)
        mounts = [*helper.mounts, create_tokens_volume(engine, box.name), sockets]
        extra = [*helper.extra, f"--stop-timeout={RENEWAL_TIME}"]
        spec.launch(engine, replace(helper, name=name, labels=marks, mounts=mounts, extra=extra))

    digest = digest_of(helper.digest(engine.info), box.run_id)
    sidecars.ensure(engine, Sidecar(name, labels.RELAY, box.name, digest, launch, is_stopped_gently=True))
    return _load(name, project, keys, wait=True)


def fingerprints(engine: Engine, box: str) -> dict[str, tuple[str, int, str]] | None:
    """Returns how each token begins, its length and its digest. None means that the box's helper does not run."""
    with suppress(StepFailed):
        return dict(engine.exec_in(f"{box}-{relay.LOGINS}").call("logins.fingerprints"))
    return None


@contextmanager
def for_a_command(project: ApprovedProject, keys: Mapping[str, str], *, renew: bool) -> Iterator[Exec]:
    """Yields a helper in which `pibox login` can run pi."""
    network = _way_out(project)[0]
    waiting = ["/bin/sleep", str(LOGIN_TIME)]
    helper = _helper(
        project.engine, login_image(project, renew=renew), "bridge" if network == "none" else network, waiting
    )
    with owned.throwaway(
        project.engine, "login", replace(helper, extra=[*helper.extra, "--rm", "--stop-timeout=0"])
    ) as named:
        spec.launch(project.engine, named)
        _load(named.name, project, keys)
        yield project.engine.exec_in(named.name)


def listed(helper: Exec) -> Logins:
    return dict(helper.call("logins.list"))


def user_id() -> str:
    """Tells apart the users of one engine."""
    return hashlib.sha256(os.fsencode(data_folder())).hexdigest()[:10]


def tag() -> str:
    return f"pibox:logins-{user_id()}"


def has_login_image(engine: Engine) -> bool:
    return engine.api.own_image(tag()) is not None


def login_image(project: ApprovedProject, *, renew: bool = False) -> str:
    """Returns the image's id. It is built if there is none, or with `renew`, and then has the project's pi version."""
    with one_build_of(project.machine, tag()):
        if (found := project.engine.api.own_image(tag())) and not renew:
            return found.id
        log.info("Preparing the pi that keeps your logins")
        bare = project.for_logins(_pi_version(project))
        image = build(bare, pin(bare, LockOptions()).new)
        project.engine.api.tag(image.id, tag())
        return image.id


def _pi_version(project: ApprovedProject) -> str:
    lock = current_lock(project)
    version = nodesemver.parse(lock.pi.version or "", loose=False) if lock else None
    return str(version.version) if version and nodesemver.gte(version, OLDEST_PI, loose=False) else "latest"
