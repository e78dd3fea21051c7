"""Turns a dev container's image or Dockerfile into the box's base."""

import io
import os
import posixpath
import re
from typing import Any

from dockerfile_parse import DockerfileParser

from pibox.commands.authoring.detection.files import ProjectFiles
from pibox.commands.authoring.detection.findings import Findings, Unusable, Wanted, expect, one_line
from pibox.commands.authoring.detection.tool_names import conda_version

KEYS = ("image", "build", "dockerFile", "context")
OTHER_SYSTEMS = re.compile(
    r"(?<![a-z])(alpine|fedora|centos|ubi\d|rockylinux|almalinux|archlinux|opensuse|amazonlinux|oraclelinux|wolfi"
    r"|chainguard|nixos|busybox|distroless|azurelinux|mariner|nanoserver|windowsservercore)(?![a-z])"
)
LANGUAGES = {"python": "python", "go": "go", "golang": "go"}
LANGUAGES |= dict.fromkeys(("node", "javascript-node", "typescript-node"), "nodejs")
NOT_DEBIAN = "A box needs Debian or Ubuntu, so it gets the default base."


def read(files: ProjectFiles, found: Findings, file: str, content: dict[str, Any]) -> None:
    build = {"dockerfile": content.get("dockerFile"), "context": content.get("context")}  # their older places
    with found.trying(file, "build"):
        build |= expect(dict, content.get("build", {}))
    if build["dockerfile"]:
        with found.trying(file, f"the Dockerfile {build['dockerfile']}"):
            _add_dockerfile(files, found, file, build)
    elif "build" in content and isinstance(content["build"], dict):
        found.skip(file, "build", "It names no dockerfile.")
    if "image" in content:
        with found.trying(file, f"the image {content['image']}"):
            if build["dockerfile"]:
                raise Unusable("The file names a Dockerfile too.")
            _add_image(found, file, expect(str, content["image"]))


def _add_image(found: Findings, file: str, image: str) -> None:
    name, _, tag = image.partition("@")[0].rpartition("/")[2].partition(":")
    # A tag such as 1-3.12-bookworm has the image's own version first, and the language's last.
    numbers = [part for part in tag.split("-") if re.fullmatch(r"\d{1,4}(\.\d{1,4}){0,2}", part, re.ASCII)]
    if name in LANGUAGES and numbers:
        tool = LANGUAGES[name]
        version = conda_version(tool, numbers[-1])
        if "." in version or (tool == "nodejs" and len(version) > 1):
            found.in_base[tool] = Wanted(version, file)
            if OTHER_SYSTEMS.search(image):
                found.choose(file, tool, version)
    if OTHER_SYSTEMS.search(image):
        raise Unusable(NOT_DEBIAN)
    found.set(file, ("image", "base"), image)


def _add_dockerfile(files: ProjectFiles, found: Findings, file: str, build: dict[str, Any]) -> None:
    dockerfile = _in_workspace(files, file, build["dockerfile"])
    context = _in_workspace(files, file, build["context"]) if build["context"] else posixpath.dirname(dockerfile)
    if not files.has(dockerfile):
        raise Unusable(f"There is no file {one_line(dockerfile)}.")
    if not os.path.isdir(files.root / context):
        raise Unusable(f"Its context {one_line(context)} is not a folder.")
    steps = DockerfileParser(fileobj=io.BytesIO((files.text(dockerfile) or "").encode())).structure
    bases = [step["value"] for step in steps if step["instruction"] == "FROM"]
    if bases and all(map(OTHER_SYSTEMS.search, bases)):
        raise Unusable(NOT_DEBIAN)
    found.set(file, ("image", "dockerfile"), dockerfile)
    if context not in ("", "."):
        found.set(file, ("image", "context"), context)
    if build.get("target"):
        found.set(file, ("image", "target"), build["target"])
    for key in (key for key in build if key not in ("dockerfile", "context", "target") and build[key]):
        reason = "Give each ARG its value in the Dockerfile." if key == "args" else "pibox has no such setting."
        found.skip(file, f"build.{key}", reason)


def _in_workspace(files: ProjectFiles, file: str, given: object) -> str:
    """A path in devcontainer.json starts at that file's folder."""
    path, folder = expect(str, given).replace("\\", "/"), posixpath.dirname(file)
    if path.startswith("${localWorkspaceFolder}"):
        path, folder = "." + path.removeprefix("${localWorkspaceFolder}"), ""
    if not path.isprintable():
        raise Unusable("A path in it has a control character.")
    return str(files.place_of(posixpath.join(folder, path)).relative_to(files.root))
