"""The lock's format. It lies in the workspace, so it is validated like any other input."""

import hashlib
import json
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from pibox.core import inputs
from pibox.core.advice import advise
from pibox.core.errors import BadInput
from pibox.core.files import read_limited, write_atomically
from pibox.core.inputs import DEPTH_LIMIT, require_shallow
from pibox.project.config.lines import dotted

FORMAT = 3
SIZE_LIMIT = 16  # MiB
CONDA_FILE = r"^[a-z0-9-]+/[A-Za-z0-9_][A-Za-z0-9_.+!-]*\.(conda|tar\.bz2)$"
SERVICE = "services."  # starts a service's name among the names of all pins
SHA256 = r"^sha256:[0-9a-f]{64}$"


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class Pin(_Stored):
    source: str  # as the config gave it, with `path`: a change to either makes the pin out of date
    path: str | None = None
    name: str | None = None
    version: str | None = None
    integrity: str | None = None  # of an npm source
    commit: Annotated[str, Field(pattern=r"^([0-9a-f]{40}|[0-9a-f]{64})$")] | None = None
    digest: Annotated[str, Field(pattern=SHA256)] | None = None  # of a folder
    peers: dict[str, str] = {}  # the versions of pi's packages that it needs
    tree: dict[str, dict[str, Any]] = {}  # the `packages` of an npm lock, without addresses

    def installable(self) -> bytes:
        """Returns the fields that determine the installed files."""
        return json.dumps(self.model_dump(exclude={"source", "peers"}, exclude_defaults=True), sort_keys=True).encode()

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.installable()).hexdigest()

    @property
    def dependencies(self) -> dict[str, tuple[str, str]]:
        """The name and version of the package at each place in the tree, apart from links and the source's own."""
        nodes = {place: node for place, node in self.tree.items() if "node_modules/" in place and not node.get("link")}
        return {
            place: (str(node.get("name") or place.rpartition("node_modules/")[2]), str(node.get("version", "")))
            for place, node in nodes.items()
        }

    @property
    def needs_git(self) -> bool:
        """Whether npm fetches one of its dependencies from a repository."""
        return any(str(node.get("resolved")).startswith("git") for node in self.tree.values())

    def with_install_scripts(self, own_name: str) -> list[str]:
        """Returns the dependencies that have an install script, and `own_name` if the source itself has one."""
        names = {place: name for place, (name, _) in self.dependencies.items()}
        return sorted({names.get(place, own_name) for place, node in self.tree.items() if node.get("hasInstallScript")})

    @property
    def label(self) -> str:
        return " ".join(filter(None, [self.version, self.commit and f"at {self.commit[:10]}"])) or "folder"


class BasePin(_Stored):
    """The digest of the base image, or of a service's."""

    image: str
    digest: Annotated[str, Field(pattern=SHA256)]

    @property
    def label(self) -> str:
        return f"at {self.digest[:19]}"


class ToolBuild(_Stored):
    version: Annotated[str, Field(pattern=r"^[\w.!+]+$")]
    # The SHA-256 of each file, by its path in the channel, in the order of installing.
    packages: dict[Annotated[str, Field(pattern=CONDA_FILE)], Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]]


class ToolPin(_Stored):
    wanted: str  # as the config gave it
    platforms: dict[Annotated[str, Field(pattern=r"^(linux|osx)-[a-z0-9]+$")], ToolBuild]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    @property
    def label(self) -> str:
        return " and ".join(dict.fromkeys(build.version for build in self.platforms.values()))


class Provided(_Stored):
    """The tools that pi loaded from a package when it was last built."""

    tools: list[str] = []
    lost: list[str] = []  # those that an earlier build had, until the user accepts their loss
    selection: str = ""  # a digest of the package's filters at the time


class Lock(_Stored):
    base: BasePin | None = None
    pi: Pin
    packages: dict[str, Pin] = {}
    tools: dict[str, ToolPin] = {}
    provided: dict[str, Provided] = {}
    services: dict[str, BasePin] = {}

    @property
    def pins(self) -> dict[str, Pin]:
        return {"pi": self.pi, **self.packages}


class OwnLock(_Stored):
    """The pins that one person adds to a project's."""

    base: BasePin | None = None
    pins: dict[str, Pin] = {}
    tools: dict[str, ToolPin] = {}
    provided: dict[str, Provided] = {}
    services: dict[str, BasePin] = {}


class LastUpgrade(_Stored):
    """What `upgrade --undo` needs. Both locks include the user's own pins."""

    before: Lock
    after: Lock
    elsewhere: dict[str, dict[str, Pin]] = {}  # the pins that it replaced in other projects' private locks, by file


Stored = TypeVar("Stored", Lock, OwnLock, LastUpgrade)


def lock_of(
    pins: dict[str, Pin],
    base: BasePin | None,
    tools: dict[str, ToolPin],
    provided: dict[str, Provided],
    services: dict[str, BasePin],
) -> Lock:
    packages = {name: pins[name] for name in sorted(pins) if name != "pi"}
    provided = {name: provided[name] for name in packages if name in provided}
    tools, services = dict(sorted(tools.items())), dict(sorted(services.items()))
    return Lock(base=base, pi=pins["pi"], packages=packages, tools=tools, provided=provided, services=services)


def read_bytes(file: Path) -> bytes | None:
    return read_limited(inputs.watch(file), SIZE_LIMIT, "lock")


def read_own_lock(file: Path) -> OwnLock:
    return parse(read_bytes(file), file, OwnLock) or OwnLock()


def parse(text: bytes | None, file: Path, kind: type[Stored]) -> Stored | None:
    if text is None:
        return None
    try:
        content = json.loads(text)
        require_shallow(content)
        version = content.pop("format", None) if isinstance(content, dict) else None
        if not isinstance(version, int):
            raise ValueError("it has no format version")
        if version > FORMAT:
            message = f"{file} has format {version}, from a newer pibox. It is untouched."
            raise BadInput("newer-format", message, "Upgrade pibox.")
        return kind.model_validate(content)
    except ValidationError as invalid:
        first = invalid.errors()[0]
        cause = f"{dotted(first['loc'])}: {first['msg']}"
    except RecursionError:
        cause = f"it is nested more deeply than the limit of {DEPTH_LIMIT} levels"
    except ValueError as error:
        cause = str(error)
    raise BadInput(
        "lock",
        f"{file} is not a lock that pibox can read ({cause}). It is untouched.",
        f"Restore it from version control, or delete it and run: {advise('lock')}",
    )


def encoded(lock: Lock | OwnLock) -> bytes:
    """A lock has the oldest format that can hold it, so that a teammate's older pibox can read it."""
    has_monorepo = any(pin.tree.get("", {}).get("workspaces") for pin in lock.pins.values())
    version = 3 if lock.services else 2 if lock.tools or lock.provided or has_monorepo else 1
    return (json.dumps({"format": version, **lock.model_dump(exclude_defaults=True)}, indent=2) + "\n").encode()


def write_lock(file: Path, lock: Lock | OwnLock) -> None:
    write_atomically(file, encoded(lock), mode=0o666)
