"""Every box on an engine, and every home volume that has none."""

import json
import re
from typing import NamedTuple

from pibox import engine, machine
from pibox.box.state import LABEL, Box

UNITS = {"": 1, "k": 10**3, "M": 10**6, "G": 10**9, "T": 10**12}


class Listed(NamedTuple):
    name: str | None  # of the container
    box: str | None  # as --box names it
    state: str
    workspace: str
    workspace_exists: bool
    volume: str
    size: int | None  # of the volume, to the engine's three or four digits


def boxes() -> list[Listed]:
    label = f"--filter=label={LABEL}.workspace"
    ids, names = (engine.docker(*words, "--quiet", label).split() for words in (["ps", "--all"], ["volume", "ls"]))
    containers, volumes = engine.inspect_all("container", ids), engine.inspect_all("volume", names)
    sizes = _sizes() if ids or names else {}

    def listed(name: str | None, box: str | None, state: str, workspace: str, volume: str) -> Listed:
        exists = machine.current().real_path(workspace) is not None
        return Listed(name, box, state, workspace, exists, volume, sizes.get(volume))

    found = [
        listed(
            box.name,
            box.label("box") or None,
            box.state,
            box.label("workspace"),
            box.label("volume"),
        )
        for box in map(Box, containers)
    ]
    spare = [each for each in volumes if each["Name"] not in {box.volume for box in found}]
    found += [listed(None, None, "absent", each["Labels"][f"{LABEL}.workspace"], each["Name"]) for each in spare]
    return sorted(found, key=lambda each: (each.workspace, each.box or ""))


def _sizes() -> dict[str, int]:
    """Empty where the engine cannot say, as while it is counting for someone else."""
    if engine.program() == "podman":  # which has this as a table only
        table = engine.run("system", "df", "--verbose", timeout=600).stdout.decode().rpartition("VOLUME NAME")[2]
        return _in_bytes({row[0]: row[-1] for row in map(str.split, table.splitlines()[1:]) if row})
    done = engine.run("system", "df", "--verbose", "--format={{json .Volumes}}", timeout=600)
    return _in_bytes({each["Name"]: each["Size"] for each in json.loads(done.stdout or "[]") or []})


def _in_bytes(sizes: dict[str, str]) -> dict[str, int]:
    said = {name: re.fullmatch(r"([\d.]+)([kMGT]?)B", size) for name, size in sizes.items()}
    return {name: round(float(size[1]) * UNITS[size[2]]) for name, size in said.items() if size}
