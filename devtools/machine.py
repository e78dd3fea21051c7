"""Makes a bare Debian machine ready for the tests, and leaves nothing running."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from devtools import debian
from devtools.engines import private_engine
from pibox.image import bootstrap
from pibox.system.engine import engine_on
from pibox.system.machine import HERE

NEEDED = {
    "docker-registry": "docker-registry",
    "git": "git",
    "ip": "iproute2",
    "lowntfs-3g": "ntfs-3g",
    "newuidmap": "uidmap",
    "openssl": "openssl",
    "pgrep": "procps",
    "runc": "runc",
    "podman": "podman",
    "rsync": "rsync",
    "sshd": "openssh-server",
    "zstd": "zstd",
}


@contextmanager
def test_bench() -> Iterator[dict[str, str]]:
    """Points this process's environment at an engine with the bootstrap base, and returns the variables that it set.

    Root gets a private Docker 28, unless DOCKER_HOST names an engine. Another user gets the engine that they have.
    """
    with ExitStack() as stack:
        os.environ["PATH"] += ":/usr/sbin:/sbin"
        debian.install(NEEDED)
        # The tests' own registries listen on loopback, and a private engine has no NAT.
        variables = {"PIBOX_ENGINE": "docker", "PIBOX_BASE": bootstrap.NAME, "PIBOX_BUILD_NETWORK": "host"}
        if not os.getuid() and "DOCKER_HOST" not in os.environ:
            os.environ.pop("DOCKER_CONTEXT", None)
            variables |= stack.enter_context(private_engine()).environment
        os.environ.update(variables)
        if not engine_on(HERE).api.image(bootstrap.NAME):
            debian.install({"mmdebstrap": "mmdebstrap"})
            bootstrap.bootstrap(engine_on(HERE))
        yield variables
