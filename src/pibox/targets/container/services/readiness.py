"""Asks a service whether it is ready, and waits until it is."""

import logging
import math
import signal
import time
from datetime import UTC, datetime

from pibox.core.advice import advise
from pibox.project.config.schema import Service
from pibox.system.engine.docker_cli import Engine
from pibox.system.engine.objects import Container
from pibox.system.exec import Exec
from pibox.targets.container.services.spec import ready_command

log = logging.getLogger(__name__)
TIME_LIMIT = 120  # for a service to become ready
ANSWER_TIME = 15  # for one run of its `ready` command
EXIT_LIMIT = 3
RESTART_TIME = 20  # for the engine to restart it
SETTLING_TIME, QUIET_TIME = 0.5, 5
LINES_SHOWN, OUTPUT_KEPT = 15, 3000


def exec_in(service: Service, container: Container) -> Exec:
    """Runs commands as the service's user."""
    engine = container.engine
    return (
        engine.exec_in(container.id) if service.image else engine.exec_as(engine.ids, container.id, container.workdir)
    )


def why_not_ready(service: Service, container: Container) -> str | None:
    """Runs the `ready` command once. Without one, a service in the box's image must still have begun its command."""
    if service.image and not service.ready:
        return None
    command = ready_command(service) if service.ready else ["true"]
    status, output = _end_of_output(exec_in(service, container), *command)
    if not status:
        return None
    ending = f"gave no answer in {ANSWER_TIME} s" if status < 0 else f"exited with status {status}"
    return f"`{service.ready or 'true'}` {ending}" + (f": {output.splitlines()[-1][:300]}" if output else "")


def wait(
    engine: Engine, name: str, service: Service, container_id: str, *, is_new: bool, on_host: bool = False
) -> str | None:
    """Returns None once the service is ready, or else a problem with the service's last lines."""
    removed = f"The service {name} was removed while it was starting."
    if not (found := engine.api.container(container_id)):
        return removed
    # A service that has had its time does not hold up each later command for as long again.
    age = 0 if is_new else max(0, (datetime.now(UTC) - datetime.fromisoformat(found.started_at)).total_seconds())
    deadline, most_exits = time.monotonic() + TIME_LIMIT - age, EXIT_LIMIT if is_new else found.restarts + 1
    # On the host's network, another program may be answering on the port that this service is about to miss.
    must_last = (is_new or found.restarts > 0) and (on_host or not service.ready)
    pause, last_seen, tell_at = 0.02, time.monotonic(), time.monotonic() + QUIET_TIME
    while found and found.restarts < most_exits:
        if found.running:
            last_seen = time.monotonic()
        elif time.monotonic() > last_seen + RESTART_TIME:
            return _with_last_lines(engine, f"The service {name} has exited, and was not restarted", container_id)
        cause = why_not_ready(service, found) if found.running else "It is not running"
        if not cause and must_last and not _lasts(found):
            cause = "It does not stay running"
        if not cause:
            return None
        if time.monotonic() > deadline:
            return _with_last_lines(
                engine, f"The service {name} was not ready within {TIME_LIMIT} s. {cause}", container_id
            )
        if time.monotonic() > tell_at:
            logs, tell_at = advise("logs", "--service", name), math.inf
            log.info("Waiting up to %s s for the service %s. To see its log, run: %s", TIME_LIMIT, name, logs)
        time.sleep(pause := min(pause * 1.3, 1))
        found = engine.api.container(container_id)
    return _with_last_lines(engine, f"The service {name} keeps exiting", container_id) if found else removed


def _lasts(before: Container) -> bool:
    time.sleep(SETTLING_TIME)
    now = before.engine.api.container(before.id)
    return bool(now and now.running and now.run_id == before.run_id)


def _with_last_lines(engine: Engine, problem: str, container_id: str) -> str:
    status, lines = _end_of_output(Exec(engine.machine), engine.program, "logs", f"--tail={LINES_SHOWN}", container_id)
    if status or not lines:
        return f"{problem.rstrip('.')}. It has printed nothing."
    return "\n  ".join([f"{problem.rstrip('.')}. Its last lines were:", *lines.splitlines()])


def _end_of_output(place: Exec, *command: str) -> tuple[int, str]:
    """Returns the status, which is negative after a time-out, and the end of an output of any length."""
    end, place = b"", place._replace(stop_signal=signal.SIGKILL)  # the CLI would answer another signal with a status
    with place.stream(*command, merged=True, timeout=ANSWER_TIME, check=False) as client:
        while block := client.stdout.read(2**16):
            end = (end + block)[-OUTPUT_KEPT:]
        return client.wait(), end.decode("utf-8", "replace").strip()
