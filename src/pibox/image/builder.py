"""Runs `docker build` on a context, with BuildKit where the CLI has it, and follows its progress."""

import json
import logging
import os
import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import IO, NamedTuple

from pibox.core.content import Content, copy_to
from pibox.core.errors import StepFailed
from pibox.core.files import scratch_folder, write_atomically
from pibox.core.install_hints import install_hint, local_install_hint
from pibox.core.mutex import flock
from pibox.core.paths import state_folder
from pibox.core.process import heartbeat
from pibox.project.approved import ApprovedProject
from pibox.project.lock.npmrc import Npmrc
from pibox.project.lock.tools import install_failure
from pibox.project.lock.update import vendor_failure
from pibox.system import machine
from pibox.system.engine import Engine, owned
from pibox.system.exec import Exec, Stream
from pibox.system.machine import Machine
from pibox.system.machine.ssh import Remote
from pibox.system.machine.uploads import Uploads, disk_full

log = logging.getLogger(__name__)

LOOPBACK = re.compile(r"^((?:\w+://)?(?:[^/]*@)?)(?:localhost|127\.\d+\.\d+\.\d+|\[::1\])(?=[:/]|$)")
TIME_LIMIT = 2 * 3600
EVENT = re.compile(r"(?:#\d+ [\d.]+ )?::pibox (\{.*\})")  # what our own steps print, after BuildKit's prefix
# Older BuildKits fail so now and then, with dozens of stages at once, or with two builds that share a step.
BUILDKIT_RACE = re.compile("flightcontrol: exceeded retry timeout|inconsistent graph state")
# With the containerd store a build compresses every layer. The usual level takes three times as long, to save 10%.
QUICK_EXPORT = "--output=type=image,compression-level=1"
TRIES = 4
KEPT_LINES, LINE_LIMIT = 20_000, 8192  # of a build's output
ABANDONED_AFTER = 24 * 3600  # longer than a build and its checks can take
_shown: set[str] = set()


def proxies_for_containers(engine: Engine, network: str) -> dict[str, str]:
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


class _Output(NamedTuple):
    status: int
    lines: list[str]
    events: list[dict[str, str]]


class Unattended:
    """Runs builds that show no progress, and that another thread can stop."""

    def __init__(self) -> None:
        self._streams: list[Stream] = []
        self._is_stopped = False

    def run(self, build: Callable[[], object]) -> None:
        _unattended.set(self)
        build()

    def watch(self, stream: Stream) -> None:
        self._streams.append(stream)
        if self._is_stopped:
            stream.stop()

    def stop(self) -> None:
        self._is_stopped = True
        for stream in self._streams:
            stream.stop()


_unattended: ContextVar[Unattended | None] = ContextVar("unattended", default=None)


def one_build_of(there: Machine, tag: str) -> AbstractContextManager[None]:
    """Lets only one process build this tag, so that a second one neither repeats the work nor replaces the image."""
    file = state_folder() / "builds" / (there.host or "") / f"{tag.rpartition(':')[2]}.lock"
    return flock(file, f"the build of {tag}")


@contextmanager
def built(
    project: ApprovedProject, context: Mapping[str, Content], npmrc: Npmrc, platform: str | None = None
) -> Iterator[str]:
    """Builds an image under a temporary tag. The image is deleted after the block, unless that gave it another tag.

    The id that `--iidfile` reports will not do: the containerd image store does not know it.
    """
    options = [f"--platform={platform}"] if platform else []
    with _temporary_tag(project.engine) as tag:
        with _laid_out(project.machine, context) as folder:
            _run_build(project, folder, npmrc, [f"--tag={tag}", *options])
        yield tag


@contextmanager
def built_from_archive(project: ApprovedProject, archive: IO[bytes], options: list[str]) -> Iterator[str]:
    """Like `built`, for a context whose modes and links matter."""
    with _temporary_tag(project.engine) as tag:
        _run_build(project, "-", Npmrc("", ""), [f"--tag={tag}", *options], archive)
        yield tag


@contextmanager
def _temporary_tag(engine: Engine) -> Iterator[str]:
    tag = f"pibox:building-{int(time.time())}-{os.urandom(4).hex()}"
    with owned.TemporaryTag(tag).running(engine):
        yield tag


def is_abandoned(tag: str) -> bool:
    """Whether this is the temporary tag of a build that was killed."""
    match = re.fullmatch(r"pibox:building-(\d+)-[0-9a-f]{8}", tag)
    return bool(match and time.time() - int(match[1]) > ABANDONED_AFTER)


def _run_build(
    project: ApprovedProject, context: str, npmrc: Npmrc, options: list[str], stdin: IO[bytes] | None = None
) -> None:
    there, buildkit = project.machine, has_buildkit(project.engine)
    if npmrc.secret and not buildkit:
        message = "A build can use the token in ~/.npmrc only with BuildKit, and your docker has no buildx plugin."
        raise StepFailed("no-buildkit", message, buildx_hint(project.machine))
    environment = os.environ | proxies_for_containers(project.engine, project.build_network)
    with there.private_file(npmrc.secret.encode()) as secret:
        options = [*options, f"--network={project.build_network}", "--force-rm"]
        options += [f"--build-arg={name}" for name in there.proxies]  # the builder keeps these out of the history
        options += [QUICK_EXPORT] if buildkit and project.engine.info.has_containerd_store else []
        options += [f"--secret=id=npmrc,src={secret}"] if npmrc.secret else []
        command = [
            "env",
            *_variables(project.engine, buildkit),
            project.engine.program,
            "build",
            *options,
            context,
        ]
        for attempt in range(TRIES):
            if attempt:
                log.info("BuildKit gave up because of a bug of its own. Trying the build again")
            output = _follow(there, command, environment, npmrc, stdin)
            if not output.status:
                return
            if not any(map(BUILDKIT_RACE.search, output.lines)):
                break
    raise _failure(project, output.lines, output.events)


def _variables(engine: Engine, buildkit: bool) -> list[str]:
    variables = [f"DOCKER_BUILDKIT={int(buildkit)}", "BUILDKIT_PROGRESS=plain", "BUILDX_GIT_INFO=0"]
    # Provenance holds the time of the build, which would give the same layers a new id.
    variables.append("BUILDX_NO_DEFAULT_ATTESTATIONS=1")
    if engine.program == "podman":
        return [*variables, "BUILDAH_FORMAT=docker"]  # Podman's own format has no health check
    # The engine's own builder is named after the context. Another builder cannot see or store the engine's images.
    return [*variables, "BUILDX_BUILDER=" + engine.run("context", "inspect", "--format={{.Name}}").text]


def buildx_hint(there: Machine) -> str:
    return install_hint("buildx", there.facts.installer) if isinstance(there, Remote) else local_install_hint("buildx")


def _follow(
    there: Machine, command: list[str], environment: dict[str, str], npmrc: Npmrc, stdin: IO[bytes] | None
) -> _Output:
    lines, events = deque[str](maxlen=KEPT_LINES), deque[dict[str, str]](maxlen=KEPT_LINES)
    if stdin:
        stdin.flush()
        os.lseek(stdin.fileno(), 0, os.SEEK_SET)
    place = Exec(there, own_session=True)  # so that buildx is stopped with the CLI
    unattended, steps = _unattended.get(), ["Building"]
    with (
        place.stream(
            *command, stdin=stdin or False, merged=True, timeout=TIME_LIMIT, check=False, env=environment
        ) as build,
        nullcontext() if unattended else heartbeat(lambda: steps[-1].partition(":")[0]),
    ):
        if unattended:
            unattended.watch(build)
        while raw := build.stdout.readline(LINE_LIMIT).decode("utf-8", "replace"):
            lines.append(line := npmrc.redact(re.sub(r"\x1b\[[\d;]*m", "", raw)).rstrip())
            log.debug("%s", line)
            if re.fullmatch(r"#\d+ exporting to image", line):
                steps.append("Saving the image")
            if event := EVENT.fullmatch(line):
                events.append(json.loads(event[1]))
                if "step" in events[-1] and not unattended:
                    steps.append(events[-1]["step"].splitlines()[0])
                    _show(steps[-1])
                if "warning" in events[-1]:
                    log.warning("%s", events[-1]["warning"])
        return _Output(build.wait(), list(lines), list(events))


def _show(step: str) -> None:
    """Two builds that share apt's steps both print them."""
    if not (step.startswith("Installing system packages") and step in _shown):
        log.info("%s", step)
    _shown.add(step)


def has_buildkit(engine: Engine) -> bool:
    if os.environ.get("DOCKER_BUILDKIT") == "0":
        return False
    command = ["env", "DOCKER_BUILDKIT=1", engine.program, "build", "--help"]
    done = engine.machine.run(command, timeout=60, check=False)
    return not done.status and b"--secret" in done.stdout


@contextmanager
def _laid_out(there: Machine, context: Mapping[str, Content]) -> Iterator[str]:
    """Writes the build context to a folder. The modes are fixed, so that the umask affects neither cache nor image."""
    if isinstance(there := there, Remote):
        with Uploads(there, there.facts.cache).laid_out(context) as remote_folder:
            yield remote_folder
        return
    with scratch_folder("build", machine.folder_for_cli()) as temporary:
        folder = Path(temporary, "context")
        for name, content in context.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            copy_to(content, folder / name)
        for path in folder.rglob("*"):
            path.chmod(0o755 if path.is_dir() else 0o644)
        yield str(folder)


def _failure(project: ApprovedProject, lines: list[str], events: list[dict[str, str]]) -> StepFailed:
    project.engine.require()
    log_file = project.workspace.box_state / ("side-build.log" if _unattended.get() else "build.log")
    write_atomically(log_file, "\n".join(lines).encode())
    if any("no space left on device" in line.lower() for line in lines[-200:]):
        return disk_full(project.machine, f"the engine has no room for the image. See {log_file}.")
    if any("exec format error" in line for line in lines[-200:]):
        hint = (
            "pibox has to start pi in the image. Install QEMU's binfmt handlers, or use --host to build on a "
            "machine of that platform."
        )
        return StepFailed("platform", "This engine cannot run programs of that platform.", hint)
    fault = next((event for event in events if "code" in event), {})
    if "package" in fault:
        return vendor_failure(fault["package"], fault["code"], fault["message"])
    if "tool" in fault:
        return install_failure(fault["tool"], fault["code"], fault["message"])
    if fault.get("code") == "old-python":
        hint = "Use a base of Debian 11 or Ubuntu 22.04, or a later one."
        return StepFailed("base-unusable", "The base image is too old: its system has no Python 3.9.", hint)
    if fault:
        hint = (
            "If the mirror can be reached only from this machine's network, as behind some proxies, set "
            "PIBOX_BUILD_NETWORK=host."
        )
        return StepFailed("registry-unreachable", f"apt cannot reach its mirror from a build. See {log_file}.", hint)
    ending = "\n  ".join(line[:300] for line in _failed_step_output(lines))
    return StepFailed("build", f"A build step failed:\n  {ending}", f"The whole output is in {log_file}.")


def _failed_step_output(lines: list[str]) -> list[str]:
    """Returns the last lines of the step that failed. BuildKit mixes the output of several steps."""
    failed = next((match[1] for line in lines if (match := re.match(r"(#\d+ )ERROR", line))), "")
    own = [re.sub(r"^#\d+ ([\d.]+ )?", "", line) for line in lines if line and line.startswith(failed)]
    start = max((index for index, line in enumerate(own) if EVENT.fullmatch(line)), default=None)
    if start is None:
        return own[-12:]
    return [json.loads(own[start].removeprefix("::pibox ")).get("step", ""), *own[start + 1 :][-12:]]
