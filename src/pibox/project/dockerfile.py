"""image.dockerfile: the project's own Dockerfile, and the files of the workspace that its build may see."""

import glob
import hashlib
import io
import json
import os
import posixpath
import re
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import Path
from typing import IO

from dockerfile_parse import DockerfileParser

from pibox.core import inputs
from pibox.core.errors import StepFailed
from pibox.core.files import read_limited
from pibox.project import private_paths
from pibox.project.approved import ApprovedProject
from pibox.project.lock import folder

NAME_IN_ARCHIVE = ".pibox.Dockerfile"
SIZE_LIMIT = 1  # MiB
Source = tuple[str, ...]  # a pattern for each step of a path. With no step, it is the whole context


def own_dockerfile(project: ApprovedProject) -> "Dockerfile":
    image = project.config.image
    key = ("dockerfile", image.dockerfile, image.context, image.target, *project.hidden)
    return project.once(key, lambda: Dockerfile(project))


class Dockerfile:
    def __init__(self, project: ApprovedProject) -> None:
        from docker.utils.build import PatternMatcher  # the SDK is slow to import, and approvals import this module

        image, self.project = project.config.image, project
        file, self.context = self._inside("dockerfile", image.dockerfile), self._inside("context", image.context)
        if not file.is_file():
            raise project.refusal(["image", "dockerfile"], f"names {file}, which is not a file")
        if not self.context.is_dir():
            raise project.refusal(["image", "context"], f"names {self.context}, which is not a folder")
        self.text = self._read(file)
        self.sources = list(dict.fromkeys(sources_in(self.text)))
        lists = [Path(f"{file}.dockerignore"), self.context / ".dockerignore"]  # Docker takes the first that exists
        lines = next(filter(None, map(self._read, lists)), "").splitlines()
        self.ignored = PatternMatcher([line.strip() for line in lines if line.strip() and not line.startswith("#")])
        # `COPY . .` does not count, or each edit would replace the box. A confined project must approve it all.
        self.decisive = [each for each in self.sources if each or project.config.is_confined]
        for source in self.decisive:
            for path in inputs.read(glob.glob, posixpath.join(glob.escape(str(self.context)), *source)):
                inputs.watch_tree(Path(path))
        self.files_digest = folder.digest(self.context, self._selection(self.decisive))

    @property
    def digest(self) -> str:
        decisive = [self.text, self.project.config.image.target, self.files_digest]
        return hashlib.sha256(json.dumps(decisive).encode()).hexdigest()[:16]

    @property
    def images(self) -> list[str]:
        """The images that the Dockerfile starts from, or takes files from."""
        parser = DockerfileParser(fileobj=io.BytesIO(self.text.encode()))
        steps = " ".join(step["value"] for step in parser.structure if step["instruction"] != "COMMENT")
        stages = {"scratch", *re.findall(r"(?im)^\s*FROM\s.*\sAS\s+(\S+)", self.text.lower())}
        named = [*parser.parent_images, *re.findall(r"(?:--|[=,])from=[\"']?([^\s,\"']+)", steps)]
        valid = (name for name in named if re.fullmatch(r"(?!\d+$)[a-z0-9][\w.:/@-]*", name, re.ASCII))
        return list(dict.fromkeys(name for name in valid if name not in stages))

    def archive(self) -> IO[bytes]:
        """Returns the build context as a temporary tar file."""
        file, packed_digest = folder.archive(self.context, self._selection(self.sources))
        if self.sources == self.decisive and packed_digest != self.files_digest:
            raise StepFailed("source-changed", f"{self.context} changed while it was being built.", "Run this again.")
        member = tarfile.TarInfo(NAME_IN_ARCHIVE)
        member.size = len(content := self.text.encode())
        file.seek(-tarfile.RECORDSIZE, os.SEEK_END)
        with tarfile.open(fileobj=file, mode="w") as tar:
            tar.addfile(member, io.BytesIO(content))
        return file

    def _inside(self, key: str, text: str) -> Path:
        root = self.project.workspace.root
        path = self.project.real_path(self.project.host_path(f"./{text}"))
        if not path.is_relative_to(root):
            raise self.project.refusal(["image", key], f"is a link to {path}, which is outside the workspace")
        if any(path.is_relative_to(root / hidden) for hidden in self.project.hidden):
            raise self.project.refusal(["image", key], f"names {path}, which is hidden")
        return path

    def _read(self, file: Path) -> str:
        if inputs.watch(file).is_symlink():
            return ""
        try:
            return (read_limited(file, SIZE_LIMIT, "config", is_real=True) or b"").decode("utf-8-sig")
        except UnicodeDecodeError:
            raise self.project.refusal(["image", "dockerfile"], f"needs {file} to be saved as UTF-8") from None

    def _selection(self, sources: list[Source]) -> folder.FileFilter:
        root = self.project.workspace.root
        exceptions = [_source(each.cleaned_pattern) for each in self.ignored.patterns if each.exclusion]
        unseen = {str(root / path).casefold() for path in self.project.hidden}
        private = [entry.casefold() for entry in self.project.config.box.private]

        def leaves_out(path: Path) -> bool:
            inner = path.relative_to(self.context)
            if str(path).casefold() in unseen or not _touches(inner, sources):
                return True
            if any(private_paths.matches(entry, os.path.relpath(path, root).casefold()) for entry in private):
                return True
            may_hold_an_exception = _touches(inner, exceptions) and path.is_dir() and not path.is_symlink()
            return self.ignored.matches(str(inner)) and not may_hold_an_exception  # type: ignore[arg-type]

        return folder.FileFilter("", leaves_out)


def _touches(path: Path, sources: list[Source]) -> bool:
    """Whether the path is one of the sources, is inside one, or is on the way to one."""
    return any(all(map(fnmatchcase, path.parts, source)) for source in sources)


def sources_in(text: str) -> Iterator[Source]:
    """Yields what the Dockerfile takes from its context."""
    for step in DockerfileParser(fileobj=io.BytesIO(text.encode())).structure:
        words = step["value"].split()
        options = list(takewhile(lambda word: word.startswith("--"), words))
        if step["instruction"] in ("COPY", "ADD") and not any(each.startswith("--from=") for each in options):
            paths = [each.strip("\"'") for each in words[len(options) :]]
            with suppress(ValueError, TypeError, RecursionError):  # the form with brackets
                paths = list(map(str, json.loads(" ".join(words[len(options) :]))))
            yield from (_source(path) for path in paths[:-1] if not re.match(r"\w+://|git@|<<", path))
        for option in options if step["instruction"] == "RUN" else ():
            mount = dict(each.partition("=")[::2] for each in option.removeprefix("--mount=").split(","))
            if option.startswith("--mount=") and mount.get("type", "bind") == "bind" and "from" not in mount:
                yield _source(mount.get("source") or mount.get("src", "."))


def _source(path: str) -> Source:
    """From a step with a variable or ** on, everything counts."""
    steps = filter(None, posixpath.normpath(f"/{path}").split("/"))
    return tuple(takewhile(lambda step: "$" not in step and "**" not in step, steps))
