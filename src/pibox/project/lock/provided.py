"""The lock's memory of the tools that each package has given pi, so that none can disappear unnoticed."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

from pibox.project.config.project import Project
from pibox.project.config.schema import Package
from pibox.project.lock.file import Lock, Provided


def selections(project: Project) -> dict[str, str]:
    """Returns a digest of the keys that choose what loads, for each package whose tools are remembered."""
    packages = project.config.packages.items()
    return {name: _selection(package) for name, package in packages if package.register_ and not package.dev}


def _selection(package: Package) -> str:
    chosen = package.model_dump(include={"path", "extensions", "link"}, exclude_defaults=True)
    return hashlib.sha256(json.dumps(chosen).encode()).hexdigest()[:12] if chosen else ""


def still_valid(project: Project, memory: dict[str, Provided]) -> dict[str, Provided]:
    """Forgets a package whose filters have changed, because the user then means to load something else."""
    now = selections(project)
    return {name: each for name, each in memory.items() if now.get(name) == each.selection}


def is_incomplete(project: Project, lock: Lock) -> bool:
    return bool(set(selections(project)) - set(lock.provided))


def after_probe(project: Project, memory: dict[str, Provided], seen: Iterable[dict[str, Any]]) -> dict[str, Provided]:
    """Returns the memory after pi has reported its packages. A tool stays `lost` until it is back or accepted."""
    found, wanted = dict(memory), selections(project)
    for name, tools in ((each["name"], set(each["tools"])) for each in seen if each["name"] in wanted):
        before = {*memory[name].tools, *memory[name].lost} if name in memory else set()
        found[name] = Provided(tools=sorted(tools), lost=sorted(before - tools), selection=wanted[name])
    return dict(sorted(found.items()))


def accepted(memory: dict[str, Provided]) -> dict[str, Provided]:
    return {name: each.model_copy(update={"lost": []}) for name, each in memory.items()}
