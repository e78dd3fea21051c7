"""The containers beside a box: relays, the gateway, the helper for logins, the keeper and services.

Each has a label with the digest of what it was made from, so every command compares it in the same way.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from pibox.system.engine import Engine, labels, owned
from pibox.system.engine.objects import Container


class State(Enum):
    ABSENT = auto()
    OUTDATED = auto()
    STOPPED = auto()
    CURRENT = auto()


class Sidecar(NamedTuple):
    name: str
    label: str  # by which pibox knows it as its own
    owner: str  # the value of that label
    digest: str
    launch: Callable[[dict[str, str]], object]  # starts it, with these labels
    is_usable: Callable[[Container], bool] = lambda _: True  # for what the digest cannot know
    is_stopped_gently: bool = False  # otherwise it is killed


def diff(digest: str, seen: Container | None) -> State:
    if not seen:
        return State.ABSENT
    if seen.labels.get(labels.DIGEST) != digest:
        return State.OUTDATED
    return State.CURRENT if seen.running else State.STOPPED


def is_current(engine: Engine, wanted: Sidecar) -> bool:
    seen = engine.api.container(wanted.name)
    return bool(seen and diff(wanted.digest, seen) is State.CURRENT and wanted.is_usable(seen))


def ensure(engine: Engine, wanted: Sidecar) -> None:
    if not is_current(engine, wanted):
        renew(engine, wanted)


def renew(engine: Engine, wanted: Sidecar) -> None:
    remove(engine, wanted.label, wanted.name, gently=wanted.is_stopped_gently)
    wanted.launch({wanted.label: wanted.owner, labels.DIGEST: wanted.digest})


def remove(engine: Engine, label: str, name: str, *, gently: bool) -> None:
    if gently and (found := owned.container(engine, label, name)):
        engine.api.stop(found)
    owned.remove_container(engine, label, name)
