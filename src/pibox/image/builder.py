"""Runs `docker build` on a context, with BuildKit where the CLI has it, and follows its progress."""

import json
import logging
import os
import re
import signal
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path

from pibox import engine
from pibox.config.project import Project
from pibox.errors import StepFailed
from pibox.image.recipe import Context
from pibox.lock.npm_errors import vendor_failure
from pibox.lock.npmrc import Npmrc
from pibox.storage import write_atomically

log = logging.getLogger(__name__)
TIME_LIMIT = 2 * 3600
EVENT = re.compile(r"(?:#\d+ [\d.]+ )?::pibox (\{.*\})")  # what our own steps print, after BuildKit's prefix
PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy")


def proxy_variables() -> list[str]:
    return [name for name in PROXIES if os.environ.get(name)]


def run_build(project: Project, context: Context, npmrc: Npmrc) -> str:
    """The id of the image, which has no tag yet."""
    environment = {**os.environ, "DOCKER_BUILDKIT": "1", "BUILDKIT_PROGRESS": "plain", "BUILDX_GIT_INFO": "0"}
    # Provenance holds the time of the build, which would give the same layers a new id.
    environment["BUILDX_NO_DEFAULT_ATTESTATIONS"] = "1"
    if not has_buildkit():
        if npmrc.secret:
            message = "The token in ~/.npmrc can reach a build only through BuildKit, and this docker has no buildx."
            raise StepFailed("no-buildkit", message, "Install it (on Debian: sudo apt-get install docker-buildx).")
        environment["DOCKER_BUILDKIT"] = "0"
    with tempfile.TemporaryDirectory(prefix="pibox-build-") as temporary:
        folder, id_file = Path(temporary, "context"), Path(temporary, "id")
        _write(folder, context)
        options = [f"--iidfile={id_file}", f"--network={project.build_network}", "--force-rm"]
        options += [f"--build-arg={name}" for name in proxy_variables()]  # the builder keeps these out of the history
        if npmrc.secret:
            write_atomically(Path(temporary, "npmrc"), npmrc.secret.encode())
            options.append(f"--secret=id=npmrc,src={temporary}/npmrc")
        lines, events = [], []
        for raw in _output_of(["docker", "build", *options, str(folder)], environment):
            lines.append(line := npmrc.redact(re.sub(r"\x1b\[[\d;]*m", "", raw)).rstrip())
            log.debug("%s", line)
            if event := EVENT.fullmatch(line):
                events.append(json.loads(event[1]))
                if "step" in events[-1]:
                    log.info("%s", events[-1]["step"].splitlines()[0])
        if id_file.exists():
            return id_file.read_text().strip()
    raise _failure(project, lines, events)


def has_buildkit() -> bool:
    if os.environ.get("DOCKER_BUILDKIT") == "0":
        return False
    environment = {**os.environ, "DOCKER_BUILDKIT": "1"}
    asked = subprocess.run(["docker", "build", "--help"], env=environment, capture_output=True, timeout=60)
    return asked.returncode == 0 and b"--secret" in asked.stdout


def _write(folder: Path, context: Context) -> None:
    """With fixed modes: the builder's cache compares them, and the user's umask must not reach the image."""
    for name, content in context.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    for path in folder.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)


def _output_of(command: list[str], environment: dict[str, str]) -> Iterator[str]:
    """In a session of its own, so that ending it ends the buildx that it runs too."""
    with subprocess.Popen(
        command,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as build:
        timer = threading.Timer(TIME_LIMIT, os.killpg, (build.pid, signal.SIGTERM))
        timer.start()
        try:
            yield from build.stdout or ()
            build.wait()
        finally:
            timer.cancel()
            if build.poll() is None:
                os.killpg(build.pid, signal.SIGTERM)


def _failure(project: Project, lines: list[str], events: list[dict[str, str]]) -> StepFailed:
    engine.require()
    log_file = project.workspace.state / "build.log"
    write_atomically(log_file, "\n".join(lines).encode())
    fault = next((event for event in events if "code" in event), {})
    if "package" in fault:
        return vendor_failure(fault["package"], fault["code"], fault["message"])
    if fault:
        hint = "If only this machine's own network reaches it, as behind some proxies, set PIBOX_BUILD_NETWORK=host."
        return StepFailed("registry-unreachable", f"apt cannot reach its mirror from a build. See {log_file}.", hint)
    ending = "\n  ".join(line[:300] for line in _last_words(lines))
    return StepFailed("build", f"A build step failed:\n  {ending}", f"The whole output is in {log_file}.")


def _last_words(lines: list[str]) -> list[str]:
    """BuildKit interleaves its steps, so its last lines may be another step's."""
    failed = next((match[1] for line in lines if (match := re.match(r"(#\d+ )ERROR", line))), "")
    own = [re.sub(r"^#\d+ ([\d.]+ )?", "", line) for line in lines if line and line.startswith(failed)]
    start = max((index for index, line in enumerate(own) if EVENT.fullmatch(line)), default=None)
    if start is None:
        return own[-12:]
    return [json.loads(own[start].removeprefix("::pibox "))["step"], *own[start + 1 :][-12:]]
