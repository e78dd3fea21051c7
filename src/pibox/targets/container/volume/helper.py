"""A short-lived container on a volume, with no network."""

import logging
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import IO

from pibox.core.errors import StepFailed
from pibox.core.paths import BOX_HOME
from pibox.system.engine import docker_cli, owned, spec
from pibox.system.engine.objects import Mount
from pibox.system.engine.spec import ContainerSpec

log = logging.getLogger(__name__)
TIME_LIMIT = 12 * 3600
BLOCK = 2**20


@dataclass
class Running:
    process: subprocess.Popen[bytes]
    stderr: str = ""  # its stderr, once it has ended


@dataclass(frozen=True)
class Helper:
    image: str
    volume: str | None  # with None, the helper gets an empty volume
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str] = field(default_factory=dict)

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
            command[1:],
            entrypoint=command[0],
            private_env=self.env,
            mounts=[*self.mounts, home],
            capabilities=["FOWNER", "FSETID"],
            extra=["--rm", "--log-driver=none", "--no-healthcheck", *([] if stdin == subprocess.DEVNULL else ["-i"])],
        )
        with (
            owned.throwaway("helper", helper.for_user()) as named,
            spec.arguments(named) as words,
            tempfile.TemporaryFile() as stderr,
        ):
            argv = docker_cli.argv("run", *words)
            process = subprocess.Popen(argv, stdin=stdin, stdout=subprocess.PIPE, stderr=stderr, pipesize=BLOCK)
            running, timer = Running(process), threading.Timer(TIME_LIMIT, process.kill)
            timer.start()
            try:
                yield running
                if process.stdin:
                    process.stdin.close()
                process.wait()
            except BrokenPipeError:
                if not process.stdin or process.wait() in fine:  # otherwise it failed, and its stderr says why
                    raise
            finally:
                timer.cancel()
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


def size_text(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"


def blocks(source: IO[bytes], doing: str) -> Iterator[bytes]:
    """Yields a stream in blocks, and logs the progress every few seconds."""
    log.info("%s", doing)
    total, next_word = 0, time.monotonic() + 2
    while block := source.read(BLOCK):
        yield block
        total += len(block)
        if time.monotonic() > next_word:
            log.info("%s: %s", doing, size_text(total))
            next_word = time.monotonic() + 5
