"""Checks the containers in [services].

For each one, pibox gives what the engine says: `name`, `state`, `stale`, `is_configured` and `restarts`. It also gives
the config's `ready`, the `ready_command` that stands for it, a `command_prefix` that runs a command in the service,
and `is_docker` for the one behind box.docker.
"""

from __future__ import annotations

import shlex
from typing import Any

from testinfra.host import Host

from .backend import connect
from .expected import advise
from .verdicts import Say, fail, warn

ANSWER_TIME = 15

# The image is empty, so nothing is pulled. The program is a static one of the service's own.
RUN_A_CONTAINER = """
image=pibox-verify-$$
tar -cT /dev/null | docker import - "$image" >/dev/null || exit
docker run --rm --volume=/usr/libexec/podman/catatonit:/program:ro "$image" /program --version
status=$?
docker rmi "$image" >/dev/null
exit $status
"""


def check_ready(service: dict[str, Any], host: Host, say: Say) -> None:
    up, logs = f"Run `{advise('up')}`.", f"See `{advise('logs', '--service', service['name'])}`."
    if not service["is_configured"]:
        fail(f"The service is no longer in the config, but its container is still there. {up}")
    if service["state"] == "absent":
        fail(f"The service has not been started. {up}")
    if service["state"] != "running":
        fail(f"The service is {service['state']}. {logs} {up}")
    if service["stale"]:
        fail(f"The service was started for another config, or before the box last started. {up}")
    if service["ready_command"]:
        with connect(service["command_prefix"]) as inside:
            done = inside.run(shlex.join(service["ready_command"]), timeout=ANSWER_TIME)
        if done.rc:
            output = (done.stdout + done.stderr).strip()[-300:]
            fail(f"`{service['ready']}` exited with status {done.rc}{f': {output}' if output else '.'} {logs}")
    if service.get("is_docker") and (done := host.run(RUN_A_CONTAINER)).rc:
        fail(f"`docker run` fails in the box: {done.stderr.strip()[-300:]} {logs}")
    if restarts := service["restarts"]:
        times = f"{restarts} times" if restarts > 1 else "once"
        warn(f"The service is running, but the engine has had to restart it {times}. {logs}")
    if service.get("is_docker"):
        say("`docker run` starts a container")
    else:
        say(f"`{service['ready']}` succeeds" if service["ready"] else "running")
