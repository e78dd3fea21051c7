"""What the readers find in a project, and what `init` makes of it."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from packaging.specifiers import SpecifierSet

from pibox.core.errors import BadInput
from pibox.project.config.values import looks_secret

T = TypeVar("T")
HIDE, APT = ("box", "hide"), ("image", "apt")
ARRAYS = (("box", "private"), ("box", "on_create"), ("box", "ports"), HIDE, APT)
FINDING_LIMIT = 500
SHOWN_LENGTH = 80
HINT = "Nothing was written. Correct the file, or write a config without reading the project: pibox init --empty"
KINDS: dict[type, str] = {dict: "a table of names and values", list: "a list", str: "text in quotes"}
SAME_NAME = """
    actionlint awscli bazel bun cmake deno direnv erlang fzf gh git-lfs go golangci-lint hatch hugo jq just
    kustomize lua maven meson ninja nodejs opentofu pandoc pdm perl php pipx pixi pnpm poetry postgresql pre-commit
    python ripgrep ruby ruff rust shellcheck sqlite terraform uv zig
"""
CONDA_NAMES = {name: name for name in SAME_NAME.split()} | {
    "aws-cli": "awscli",
    "github-cli": "gh",
    "golang": "go",
    "helm": "kubernetes-helm",
    "java": "openjdk",
    "kubectl": "kubernetes-client",
    "node": "nodejs",
    "postgres": "postgresql",
    "redis": "redis-server",
    "shfmt": "go-shfmt",
    "task": "go-task",
    "yarn": "yarn",
    "yq": "go-yq",
}
# conda-forge lacks many releases of these, and each of their major versions is compatible with itself.
BY_MAJOR = ("nodejs", "openjdk", "postgresql", "pnpm", "yarn", "bun", "erlang", "awscli", "gh")
RANGE_LIMIT = 200  # characters
NEWEST = ("latest", "stable", "current", "node", "*")
BASE_NODE = "24"  # in the default base, and a release with long-term support
NODE_LTS = {"erbium": "12", "fermium": "14", "gallium": "16", "hydrogen": "18", "iron": "20", "jod": "22"}
NODE_LTS |= {"krypton": "24", "*": BASE_NODE, "": BASE_NODE}
VERSION = r"(?:prefix:|v|go|(?:c?python|temurin|(?:adopt)?openjdk|corretto|zulu|ruby)[-@]?)?(\d{1,4})(\.\d{1,4})?"


class Unusable(Exception):
    """pibox cannot use one part of a file. The message says why, in whole sentences."""


class DetectedSetting(NamedTuple):
    """A value for a config key. For a key that is an array, it is one item."""

    path: tuple[str, ...]
    value: Any
    file: str

    @property
    def is_item(self) -> bool:
        return self.path in ARRAYS


class Unused(NamedTuple):
    file: str
    part: str  # empty for the whole file
    reason: str

    @property
    def text(self) -> str:
        return f"{self.part}: {self.reason}" if self.part else self.reason


class Install(NamedTuple):
    """Folders that are built for one kind of machine, and the command that fills them."""

    file: str
    folders: list[str]
    command: str | None = None
    place: str = ""  # the folder in which it runs, with a slash at its end
    optional: Sequence[str] = ()  # folders that are private too, unless git tracks a file in them


class Wanted(NamedTuple):
    """A version of a tool, in the form of a value in [tools]."""

    version: str
    file: str


@dataclass
class DetectedTool:
    choices: list[Wanted] = field(default_factory=list)  # the versions that files name, the strongest first
    fallback: Wanted | None = None  # for when no file names one that fits
    required: SpecifierSet = field(default_factory=SpecifierSet)  # the project does not work with any other
    required_by: str = ""

    def pick(self, *more: Wanted) -> Wanted | None:
        return next(filter(self.allows, [*self.choices, *more]), self.fallback)

    def allows(self, wanted: Wanted) -> bool:
        """A version such as 3.12 stands for its newest release, and * for the newest of all."""
        return self.required.contains("999" if wanted.version == "*" else f"{wanted.version}.999")


@dataclass
class Findings:
    tools: dict[str, DetectedTool] = field(default_factory=lambda: defaultdict(DetectedTool))
    in_base: dict[str, Wanted] = field(default_factory=dict)  # the versions that the base image's tag names
    installs: list[Install] = field(default_factory=list)
    last_installs: list[Install] = field(default_factory=list)  # they need what any other command has installed
    base: str = ""  # the name of the project's own base image, or the FROM lines of its Dockerfile
    compose_files: list[str] = field(default_factory=list)  # those that have been read
    settings: list[DetectedSetting] = field(default_factory=list)
    unused: list[Unused] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)  # the commands that run them, in the workspace
    _total: int = 0

    def choose(self, file: str, tool: str, version: str) -> None:
        self.count(file)
        self.tools[tool].choices.append(Wanted(version, file))

    def need(self, file: str, tool: str, version: str = "*", required: SpecifierSet | None = None) -> None:
        """Asks for a tool, with the version to take if no file names one."""
        self.tools[tool].fallback = Wanted(version, file)
        self.tools[tool].required, self.tools[tool].required_by = required or SpecifierSet(), file

    def version_of(self, tool: str) -> Wanted | None:
        return self.tools[tool].pick(*filter(None, [self.in_base.get(tool)])) if tool in self.tools else None

    def set(self, file: str, path: tuple[str, ...], value: Any) -> None:
        self.count(file)
        self.settings.append(DetectedSetting(path, value, file))

    @property
    def services(self) -> list[str]:
        return [each.path[1] for each in self.settings if each.path[0] == "services"]

    def runs(self, pattern: str) -> bool:
        """Whether a command that was found so far matches."""
        return any(re.search(pattern, each.value) for each in self.settings if each.path == ("box", "on_create"))

    def tested_by(self, folder: str, command: str) -> None:
        self.tests.append(in_folder(folder, command))

    def skip(self, file: str, part: str, reason: str) -> None:
        self.count(file)
        self.unused.append(Unused(file, one_line(part), reason))

    @contextmanager
    def trying(self, file: str, part: str) -> Iterator[None]:
        """Lists this part of the file as unused, if the body finds that it is."""
        try:
            yield
        except Unusable as error:
            self.skip(file, part, str(error))

    def count(self, file: str, more: int = 1) -> None:
        self._total += more
        if self._total > FINDING_LIMIT:
            raise BadInput("config", f"With {file}, the project is over the limit of {FINDING_LIMIT} settings.", HINT)


@dataclass
class Detected:
    settings: list[DetectedSetting] = field(default_factory=list)
    content: dict[str, Any] = field(default_factory=dict)  # the config that they add up to
    unused: list[Unused] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tests: list[str] = field(default_factory=list)


def in_folder(folder: str, command: str) -> str:
    """`folder` is empty, or has a slash at its end."""
    return f"cd {shlex.quote(f'./{folder}' if folder[0] == '-' else folder[:-1])} && {command}" if folder else command


def expect(kind: type[T], value: object) -> T:
    if not isinstance(value, kind):
        raise Unusable(f"It must be {KINDS[kind]}.")
    return value


def table_at(content: object, *path: str) -> dict[str, Any]:
    """Returns an empty table if something else is there."""
    for key in path:
        content = content.get(key) if isinstance(content, dict) else None
    return content if isinstance(content, dict) else {}


def without_controls(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def one_line(text: str) -> str:
    """Makes a file's own words safe to show, so that they cannot pass for a line of pibox's."""
    line = without_controls(text[: SHOWN_LENGTH + 1]).strip()
    return line if len(text) <= SHOWN_LENGTH else f"{line[:SHOWN_LENGTH]}..."


def add_variable(found: Findings, file: str, name: str, value: object) -> None:
    if not isinstance(value, str | int):
        raise Unusable("Its value is not plain text.")
    if re.fullmatch(r"(GIT_(SEQUENCE_)?)?EDITOR|VISUAL|BROWSER", name) and re.match(r"code|cursor|/vscode", str(value)):
        raise Unusable("It starts an editor that the box does not have.")
    # The password of a service is in the config anyway.
    hosts = {*re.findall(r"://[^/@]*@([\w.-]+)", str(value))}
    is_known = hosts and found.services and hosts <= {*found.services, "localhost", "127.0.0.1"}
    of_services = (table_at(each.value, "env").values() for each in found.settings if each.path[0] == "services")
    if looks_secret(name, value) and not (is_known or any(value in each for each in of_services)):
        raise Unusable("It looks like a secret. Pass it with box.pass_env, or add it to box.env if it is not one.")
    found.set(file, ("box", "env", name), str(value).lower() if isinstance(value, bool) else str(value))


def conda_name(name: str) -> str:
    if name not in CONDA_NAMES:
        raise Unusable("pibox does not know its name on conda-forge. If it is there, add it to [tools].")
    return CONDA_NAMES[name]


def conda_version(tool: str, given: object) -> str:
    """Leaves out the patch release, which conda-forge may lack. pibox.lock then pins the newest one."""
    if not isinstance(given, str | int) or isinstance(given, bool):
        raise Unusable('Its version must be in quotes, as in "3.10".')
    text = str(given).strip().lower()
    if text in NEWEST or (text == "lts" and tool != "nodejs"):
        return "*"
    if tool == "nodejs" and (lts := re.fullmatch(r"lts[/-]?(.*)", text)) and lts[1] in NODE_LTS:
        return NODE_LTS[lts[1]]
    if tool == "openjdk":  # 21.0.2-tem is one vendor's build of it
        text = re.sub(r"(?<=\d)-[a-z]+$", "", text)
    if not (match := re.fullmatch(rf"{VERSION}(\.(\d+|x|\*))*(\+[\w.]+)?", text, re.ASCII)):
        raise Unusable(f"It is not a plain release, which is all that conda-forge has. Set {tool} in [tools].")
    if tool == "openjdk" and match[1] == "1" and match[2]:  # 1.8 is 8
        return match[2][1:]
    return match[1] if tool in BY_MAJOR else match[1] + (match[2] or "")
