"""Asks real pi which tools the old set-up has, and compares them with those of the box."""

import json
import logging
from dataclasses import dataclass, field

from pibox.commands.moving.source import Mirror, Source
from pibox.core.errors import StepFailed
from pibox.core.paths import PYTHON
from pibox.system.engine import owned
from pibox.system.engine.docker_cli import Engine
from pibox.system.engine.spec import ContainerSpec
from pibox.verify.probe import TIME_LIMIT, ask_pi_arguments
from pibox_entry.protocol import EntryError

log = logging.getLogger(__name__)
COPY = "/tmp/old-pi"
# It bypasses the entrypoint, so that pi sees none of the image's packages.
ON_THE_COPY = f"""
set -e
mkdir {COPY} && tar -xf - -C {COPY}
export PI_CODING_AGENT_DIR="{COPY}/$1" HOME="{COPY}/$2"
shift 2
mkdir -p "$HOME" && cd "$(mktemp -d)"
exec {PYTHON} -IS -c "$@"
"""


@dataclass(frozen=True)
class Comparison:
    old: list[str] | None  # None if pi could not be asked
    new: list[str] | None
    reason: str = ""  # why the old set-up could not be asked
    unasked: list[str] = field(default_factory=list)  # its packages whose files are not in the source

    @property
    def missing(self) -> list[str]:
        return [] if self.new is None else [name for name in self.old or () if name not in self.new]

    @property
    def added(self) -> list[str]:
        return [] if self.old is None else [name for name in self.new or () if name not in self.old]


def compare(engine: Engine, source: Source, without: list[str], image: str, new: list[str] | None) -> Comparison:
    log.info("Asking pi what a copy of the old set-up loads")
    try:
        mirror = source.mirror(without)
        return Comparison(_tools_of(engine, mirror, image), new, unasked=mirror.absent)
    except (EntryError, OSError) as error:
        return Comparison(None, new, str(error))
    except StepFailed as error:
        return Comparison(None, new, error.message)


def _tools_of(engine: Engine, mirror: Mirror, image: str) -> list[str]:
    """Runs the image's pi in a container that has the copy, and no network, mount or key."""
    command = ["-c", ON_THE_COPY, "sh", mirror.agent, mirror.home, *ask_pi_arguments()]
    container = ContainerSpec(image, command, entrypoint="/bin/sh", user=(1000, 1000), extra=["--no-healthcheck"])
    with mirror.file.open("rb") as archive:
        done = owned.one_off(engine, "old-pi", container).run(stdin=archive, timeout=TIME_LIMIT, check=False)
    try:
        answer = json.loads(done.text)
    except ValueError:
        raise StepFailed("probe-failed", done.stderr_tail or "pi gave no answer.") from None
    faults = [error for event in answer["events"] for error in event.get("errors", [])]
    if report := next((event["report"] for event in answer["events"] if "report" in event), None):
        return [tool["name"] for tool in report["tools"]]
    causes = [f"{error['file']}: {error['message'].strip().splitlines()[0]}" for error in faults]
    cause = "; ".join(causes) or answer["output"].strip()[-300:] or "it ended or hung without a word"
    raise StepFailed("probe-failed", f"pi does not start with it in a container. {cause.replace(COPY, '')}")
