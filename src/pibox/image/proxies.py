"""Handles a proxy on this machine's loopback address, which a container cannot reach by that address."""

import logging
import os
import re
from functools import cache

from pibox.system.engine.docker_cli import Engine

log = logging.getLogger(__name__)
LOOPBACK = re.compile(r"^((?:\w+://)?(?:[^/]*@)?)(?:localhost|127\.\d+\.\d+\.\d+|\[::1\])(?=[:/]|$)")


def for_containers(engine: Engine, network: str) -> dict[str, str]:
    """Returns the proxy variables that need another value in a container. Warns where no value would work."""
    there = engine.machine
    names = [] if there.host else [name for name in there.proxies if name.upper() != "NO_PROXY"]
    if not (on_loopback := [name for name in names if LOOPBACK.match(os.environ[name])]):
        return {}
    if this_machine := engine.info.host_in_a_vm:
        return {name: LOOPBACK.sub(rf"\g<1>{this_machine}", os.environ[name]) for name in on_loopback}
    if network != "host":
        _warn_once(on_loopback[0])
    return {}


@cache
def _warn_once(variable: str) -> None:
    log.warning(
        "%s names a proxy on this machine's loopback address, which a build cannot reach from its own network. "
        "If downloads fail, set PIBOX_BUILD_NETWORK=host.",
        variable,
    )
