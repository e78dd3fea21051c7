"""A short-lived container on a volume, with no network."""

import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.core.paths import BOX_HOME
from pibox.core.process import time_limit
from pibox.core.streams import BLOCK
from pibox.project.approved import ApprovedProject
from pibox.system import machine
from pibox.system.engine import docker_api, docker_cli, labels, owned, spec
from pibox.system.engine.objects import Mount
from pibox.system.engine.operation import EngineOperation
from pibox.system.engine.spec import ContainerSpec

TIME_LIMIT = 12 * 3600
PYTHON = "/usr/bin/python3"
WITH_PYTHON = re.compile(r"pibox:(tools-)?[0-9a-f]{16}")  # the tags of images that have pibox's own code
PI_FOLDERS = ("PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR")
# The image has the variables of [image], which the agent can choose. A helper keeps only these.
KEPT_VARIABLES = (*PI_FOLDERS, "PIBOX_UID", "PIBOX_GID", "PIBOX_SEAL")
WITHOUT_VARIABLES = (
    f"exec /usr/bin/env -i PATH=/usr/bin:/bin:/usr/sbin:/sbin HOME={BOX_HOME} "
    + "".join(f'{name}="${name}" ' for name in KEPT_VARIABLES)
    + '"$@"'
)
READ_BY_THE_LOADER = dict.fromkeys(("LD_PRELOAD", "LD_LIBRARY_PATH", "LD_AUDIT"), "")  # before that script runs


@dataclass
class Running:
    process: subprocess.Popen[bytes]
    stderr: str = ""  # its stderr, once it has ended


@dataclass(frozen=True)
class Helper:
    image: str
    volume: str | None  # with None, the helper gets an empty volume
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str] = field(default_factory=dict)  # only the KEPT_VARIABLES reach its command

    @contextmanager
    def running(
        self,
        command: Sequence[str],
        *,
        writes: bool = False,
        stdin: int = subprocess.DEVNULL,
        fine: Sequence[int] = (0,),
    ) -> Iterator[Running]:
        """Runs a command as root, with the volume as the home directory. A status that is not in `fine` is an error."""
        home = Mount("volume", self.volume or "", BOX_HOME, read_only=bool(self.volume and not writes), no_copy=True)
        helper = ContainerSpec(
            self.image,
            ["-c", WITHOUT_VARIABLES, "sh", *command],
            entrypoint="/bin/sh",
            env={**READ_BY_THE_LOADER, **self.env},
            mounts=[*self.mounts, home],
            capabilities=["FOWNER", "FSETID"],
            extra=["--rm", "--log-driver=none", "--no-healthcheck", *([] if stdin == subprocess.DEVNULL else ["-i"])],
        )
        with (
            owned.throwaway("helper", helper.for_user()) as named,
            spec.arguments(named) as words,
            tempfile.TemporaryFile() as stderr,
        ):
            argv = [docker_cli.program(), "run", *words]
            # In its own session, because the CLI would pass Ctrl-C on, and the helper's error would hide the cause.
            process = machine.current().spawn(
                argv, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr, pipesize=BLOCK, start_new_session=True
            )
            running = Running(process)
            try:
                with time_limit(TIME_LIMIT, process.kill):
                    yield running
                    if process.stdin:
                        process.stdin.close()
                    process.wait()
            except BrokenPipeError:
                if not process.stdin or process.wait() in fine:  # otherwise it failed, and its stderr says why
                    raise
            finally:
                process.kill()
                process.wait()
            stderr.seek(0)
            running.stderr = stderr.read().decode("utf-8", "replace").strip()[-1500:]
        if process.returncode not in fine:
            docker_cli.require()
            raise StepFailed("volume", f"On the volume {self.volume}: {running.stderr or 'the helper was ended'}")

    def output(self, command: Sequence[str], *, writes: bool = False, given: bytes = b"") -> str:
        with self.running(command, writes=writes, stdin=subprocess.PIPE) as helper:
            answer, _ = helper.process.communicate(given)
        return answer.decode("utf-8", "replace")


@dataclass
class VolumeOperation(EngineOperation):
    """An operation on a home volume. It holds the volume's mutex."""

    subject = "the home volume"

    workspace: str  # the container's name of the box that it was for
    volume: str
    image: str

    @property
    def helper(self) -> Helper:
        """If the image has been deleted since, any other of pibox's with Python will do."""
        if docker_api.image(self.image):
            return Helper(self.image, self.volume)
        usable = (each for each in docker_api.images(labels.IMAGE) if any(map(WITH_PYTHON.fullmatch, each.tags)))
        if not (image := next(usable, None)):
            raise StepFailed("volume", "There is no image to work on the volume with.", f"Run: {advise('up')}")
        return Helper(image.id, self.volume)


def pi_folders(project: ApprovedProject) -> dict[str, str]:
    """Returns the only variables of the config that a helper gets: those that move pi's folders."""
    given = project.config.image.env | project.config.box.env
    return {name: given[name] for name in PI_FOLDERS if name in given}
