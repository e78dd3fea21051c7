"""The spending cap: the budgets that the gateway's meter gets, and the volume on which it counts."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace, slug_of
from pibox.system.engine import labels, owned
from pibox.system.engine.docker_cli import Engine
from pibox.system.engine.objects import Mount
from pibox.system.engine.spec import ContainerSpec

FOLDER = "/run/pibox/spending"
SUM = """cat "$@" 2>/dev/null | awk '{ total += $1 } END { printf "%.9f", total }'"""
MOVE = """cd /from && for day in day-*; do [ ! -f $day ] || { cat $day >>"$1/$day" && rm $day; } || exit; done"""
USED_UP = "(limit) "  # marks the error of a budget, of which pi passes on only the text
NOBODY = (65534, 65534)


class Budget(NamedTuple):
    file: str  # a daily one has the date after this
    is_daily: bool
    dollars: float
    message: str


def budgets(project: ApprovedProject) -> list[Budget]:
    """Without a budget, the gateway has no meter."""
    seal, found = project.config.seal, []
    if seal and seal.providers and project.run_budget is not None:
        message = f"{USED_UP}This run has reached its --max-cost of ${project.run_budget:.2f}."
        found.append(Budget(f"{FOLDER}/{project.workspace.box}", False, project.run_budget, message))
    if seal and seal.max_cost is not None:
        message = (
            f"{USED_UP}This box has reached its spending cap of ${seal.max_cost:.2f} for today. To go on, raise "
            f"max_cost under [seal] in pibox.toml, and run on your machine: {advise('up')}"
        )
        found.append(Budget(f"{FOLDER}/day-", True, seal.max_cost, message))
    return found


def refusal_in(error: str) -> str | None:
    """Returns the gateway's message, if that is the error that pi got, and it is about a budget that is used up."""
    found = re.search(re.escape(USED_UP) + '([^"]*)', error)
    return found[1] if found else None


def meter_config(project: ApprovedProject) -> bytes:
    """The meter takes no price from this. The user's own are in it to show which config a running gateway has."""
    assert project.config.seal
    own = {name: each.model_dump(include={"prices"}) for name, each in project.config.seal.providers.items()}
    limits = [each._asdict() for each in budgets(project)]
    return json.dumps({"budgets": limits, "providers": own, "up_command": str(advise("up"))}).encode()


def shared_cap(project: ApprovedProject) -> dict[str, bytes]:
    """The gateway puts this file on the volume, where the workspace's other gateways find it."""
    daily = next((each for each in budgets(project) if each.is_daily), None)
    return {"cap.json": json.dumps(daily._asdict()).encode()} if daily else {}


def volumes_of(workspace: Workspace) -> list[str]:
    """The first is the one that all its boxes and runs share. Any others hold counts that are yet to move there."""
    found = [f"{workspace._replace(box=None).name}-spending"]
    for name in (each.name for each in workspace.engine.api.volumes() if labels.SPENDING in each.labels):
        box = name.removeprefix(f"pibox-{slug_of(workspace.main_folder)}-").rsplit("-", 2)[0]
        found += [name] if name == f"{workspace._replace(box=box).name}-spending" else []
    return found


def mounts(project: ApprovedProject, image: str) -> Sequence[Mount]:
    """Creates the volume, if the gateway has a meter, and moves the counts that named boxes kept apart into it."""
    if not budgets(project):
        return []
    shared, *others = volumes_of(project.workspace)
    owned.create_volume(project.engine, labels.SPENDING, shared, shared.removesuffix("-spending"))
    mount = Mount("volume", shared, FOLDER)
    for name in (name for name in others if not project.engine.api.containers(volume=name)):
        both = [mount, Mount("volume", name, "/from", no_copy=True)]
        mover = ContainerSpec(image, entrypoint="/bin/sh", user=NOBODY, mounts=both)
        owned.one_off(project.engine, "spending", mover).run("-c", MOVE, "sh", FOLDER)
        remove(project.engine, [name])
    return [mount]


def remove(engine: Engine, volumes: Sequence[str]) -> None:
    for name in volumes:
        with suppress(StepFailed):  # a run still uses it
            owned.remove_volume(engine, labels.SPENDING, name)


def spent_today(workspace: Workspace, image: str | None) -> float | None:
    return _total(workspace, image, f"day-{date.today()}")


def spent_by_run(workspace: Workspace, image: str) -> float | None:
    return _total(workspace, image, str(workspace.box))


def _total(workspace: Workspace, image: str | None, file: str) -> float | None:
    """Returns None if there is no image in which to read the count."""
    if not (volumes := list(filter(workspace.engine.api.volume, volumes_of(workspace)))):
        return 0.0
    if not (image and workspace.engine.api.image(image)):
        return None
    counts = [Mount("volume", name, f"{FOLDER}/{name}", read_only=True, no_copy=True) for name in volumes]
    command = ["-c", SUM, "sh", *(f"{each.target}/{file}" for each in counts)]
    reader = ContainerSpec(image, command, "/bin/sh", mounts=counts, extra=["--no-healthcheck"])
    return round(abs(float(owned.one_off(workspace.engine, "spending", reader).run().text)), 6)
