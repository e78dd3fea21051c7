"""`logs`."""

from collections.abc import Callable

from pibox.core.advice import advise
from pibox.core.errors import BadInput, NotRunning, StepFailed, Unreachable
from pibox.core.process import Done, show_lines
from pibox.project.config.project import load_project
from pibox.project.workspace import Workspace
from pibox.targets.kinds import box_target_of
from pibox.targets.protocol import BoxTarget, Log

LINE_LIMIT = 5000  # the agent can write to the log
SERVICE_LINES = 20
ANSWER_TIME = 60


def text(workspace: Workspace, service: str | None = None) -> str:
    """Returns a service's log, or else the box's log and the last lines of each service."""
    target = box_target_of(workspace)
    if service is not None:
        return _last_lines(_log_of(target, service), LINE_LIMIT)
    parts = [_last_lines(target.log(), LINE_LIMIT).strip()]
    for name, log in target.service_logs().items():
        heading = f"The last lines of the service {name}. For more, run: {advise('logs', '--service', name)}"
        parts.append(f"{heading}\n{_last_lines(log, SERVICE_LINES)}".strip())
    return "\n\n".join(filter(None, parts))


def _log_of(target: BoxTarget, service: str) -> Log:
    if service in (found := target.service_logs()):
        return found[service]
    if service in (configured := load_project(target.workspace).config.services):
        raise NotRunning("service-absent", f"The service {service} has not been started.", f"Run: {advise('up')}")
    known = ", ".join({**configured, **found})
    hint = f"The services are: {known}" if known else "pibox.toml has no [services]."
    raise BadInput("usage", f"There is no service named {service}.", hint)


def _last_lines(log: Log, count: int) -> str:
    lines: list[str] = []
    if _read(log, [f"--tail={count}"], lines.append, ANSWER_TIME):
        raise StepFailed("engine", f"The log could not be read: {' '.join(lines[-1:]) or 'no answer came.'}")
    return "\n".join(lines)


def follow(workspace: Workspace, show: Callable[[str], None], service: str | None = None) -> int:
    """Calls `show` with each line, until the box or the service stops."""
    target = box_target_of(workspace)
    log = target.log() if service is None else _log_of(target, service)
    return _read(log, ["--follow", f"--tail={LINE_LIMIT}"], show)


def _read(log: Log, options: list[str], show: Callable[[str], None], seconds: float | None = None) -> int:
    """Keeps stdout and stderr in the order in which they were written."""
    last = ""

    def show_and_keep(line: str) -> None:
        nonlocal last
        show(last := line)

    with log.reader.stream(*options, log.source, merged=True, timeout=seconds, check=False) as client:
        show_lines(client.stdout, show_and_keep)
        status = client.wait()
    if status and isinstance(
        error := log.reader.failure(Done(log.reader.argv(), status, b"", last.encode())), Unreachable
    ):
        raise error
    return status
