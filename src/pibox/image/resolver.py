"""Resolves pins with the base image's own npm, so the host needs no Node and runs no package's code."""

import io
import json
import os
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pibox import engine
from pibox.config.project import Project
from pibox.image.base import Base, make_usable
from pibox.image.builder import proxy_variables, run_build
from pibox.image.recipe import system_context
from pibox.lock.npmrc import Npmrc, read_npmrc
from pibox.lock.update import Request

TIME_LIMIT = 3600
SCRIPT = "tar -xf - -C /requests --no-same-owner && exec /usr/bin/python3 -BS -m vendor resolve /requests"


@contextmanager
def throwaway_name(purpose: str) -> Iterator[str]:
    """For a container that must not outlive this block, whatever ends it."""
    name = f"pibox-{purpose}-{os.urandom(6).hex()}"
    try:
        yield name
    finally:
        engine.run("rm", "--force", name)


def resolve_in_container(project: Project, base: Base, requests: dict[str, Request]) -> dict[str, Any]:
    make_usable(base)
    image = run_build(project, system_context(project, base), Npmrc("", ""))
    npmrc = read_npmrc(project.workspace)
    listed = {name: {"spec": r.spec, "path": r.path, "tree": r.tree} for name, r in requests.items()}
    files = {f"{name}.tar": request.archive for name, request in requests.items() if request.archive}
    files |= {"requests.json": json.dumps(listed).encode(), "npmrc": (npmrc.public + npmrc.secret).encode()}
    options = ["--rm", "--interactive", "--pull=never", "--log-driver=none", f"--network={project.build_network}"]
    options += ["--tmpfs=/requests", "--env=npm_config_userconfig=/requests/npmrc"]  # the token stays in memory
    options += ["--cap-drop=ALL", "--cap-add=DAC_OVERRIDE", "--security-opt=no-new-privileges", "--entrypoint=/bin/sh"]
    options += [f"--env={name}" for name in proxy_variables()]
    with throwaway_name("lock") as name:
        answer = engine.docker(
            "run", f"--name={name}", *options, image, "-c", SCRIPT, stdin=_tar(files), timeout=TIME_LIMIT
        )
    answers: dict[str, Any] = json.loads(answer)
    for error in (one["error"] for one in answers.values() if "error" in one):
        error["message"] = npmrc.redact(error["message"])
    return answers


def _tar(files: dict[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()
