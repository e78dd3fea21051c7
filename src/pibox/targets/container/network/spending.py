"""The spending cap: the budgets and prices that the gateway's meter gets, and the volume on which it counts."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.image.asking import WITH_PIS_NODE, ask
from pibox.project.approved import ApprovedProject
from pibox.project.config.schema import Price
from pibox.project.workspace import Workspace
from pibox.system.engine import docker_api, labels, owned
from pibox.system.engine.objects import Mount
from pibox.system.engine.spec import ContainerSpec

FOLDER = "/run/pibox/spending"
UNKNOWN_LIMITS = {"contextWindow": 1_000_000, "maxTokens": 128_000}
CATALOG = f"""{WITH_PIS_NODE} exec node --input-type=module -e '
const {{ MODELS }} = await import("/opt/pi/supplied/@earendil-works/pi-ai/dist/models.generated.js");
const kept = ({{ id, cost, contextWindow, maxTokens }}) => [id, {{ cost, contextWindow, maxTokens }}];
const models = (name) => [name, Object.fromEntries(Object.values(MODELS[name]).map(kept))];
console.log(JSON.stringify(Object.fromEntries(Object.keys(MODELS).map(models))));'"""
SUM = """cat "$1" 2>/dev/null | awk '{ total += $1 } END { printf "%.9f", total }'"""


class Budget(NamedTuple):
    file: str  # a daily one has the date after this
    is_daily: bool
    dollars: float
    message: str


def budgets(project: ApprovedProject) -> list[Budget]:
    """Without a budget, the gateway has no meter."""
    seal, found = project.config.seal, []
    if seal and seal.providers and project.run_budget is not None:
        message = f"This run has reached its --max-cost of ${project.run_budget:.2f}."
        found.append(Budget(_run_file(project.workspace), False, project.run_budget, message))
    if seal and seal.max_cost is not None:
        message = (
            f"This box has reached its spending cap of ${seal.max_cost:.2f} for today. To go on, raise max_cost under "
            f"[seal] in pibox.toml, and run on your machine: {advise('up')}"
        )
        found.append(Budget(f"{FOLDER}/day-", True, seal.max_cost, message))
    return found


def refusal_in(error: str) -> str | None:
    """Returns the gateway's message, if that is the error that pi got, and it is about a budget that is used up."""
    found = re.search(r'pibox billing: (This \w+ has reached its [^"]*)', error)
    return found[1] if found else None


def _run_file(workspace: Workspace) -> str:
    return f"{FOLDER}/{workspace.box}"


def meter_config(project: ApprovedProject, box_image: str) -> bytes:
    """The catalog is read from the image, because the box can write the copy that pi keeps up to date."""
    assert project.config.seal
    catalog = json.loads(ask(box_image, CATALOG))
    models = {name: priced(catalog.get(name, {}), each.prices) for name, each in project.config.seal.providers.items()}
    limits = [each._asdict() for each in budgets(project)]
    return json.dumps({"budgets": limits, "models": models, "up_command": str(advise("up"))}).encode()


def priced(catalog: dict[str, Any], own: dict[str, Price]) -> dict[str, Any]:
    """Returns the models that have a price. The catalog has 0 for an unknown one, and prices images apart."""
    models = {
        name: UNKNOWN_LIMITS | model
        for name, model in catalog.items()
        if min(model["cost"]["input"], model["cost"]["output"]) > 0
        and not {"imageOutput", "perImage"} & {*model["cost"]}
    }
    for name, price in own.items():
        cached = {"cacheRead": price.cache_read, "cacheWrite": price.cache_write}
        cost = {"input": price.input, "output": price.output}
        cost |= {kind: price.input if dollars is None else dollars for kind, dollars in cached.items()}
        models[name] = UNKNOWN_LIMITS | catalog.get(name, {}) | {"cost": cost}
    return models


def _owner(workspace: Workspace) -> str:
    """A run spends from the day's budget of the workspace's main box."""
    return (workspace._replace(box=None) if workspace.is_run else workspace).name


def _volume(box: str) -> str:
    return f"{box}-spending"


def mounts(project: ApprovedProject) -> Sequence[Mount]:
    """Creates the volume, if the gateway has a meter."""
    if not budgets(project):
        return []
    box = _owner(project.workspace)
    owned.create_volume(labels.SPENDING, _volume(box), box)
    return [Mount("volume", _volume(box), FOLDER)]


def remove(box: str) -> None:
    with suppress(StepFailed):  # a run still uses it
        owned.remove_volume(labels.SPENDING, _volume(box))


def spent_today(workspace: Workspace, image: str | None) -> float | None:
    return _total(workspace, image, f"{FOLDER}/day-{date.today()}")


def spent_by_run(workspace: Workspace, image: str) -> float | None:
    return _total(workspace, image, _run_file(workspace))


def _total(workspace: Workspace, image: str | None, file: str) -> float | None:
    """Returns None if there is no image in which to read the count."""
    if not docker_api.volume(volume := _volume(_owner(workspace))):
        return 0.0
    if not (image and docker_api.image(image)):
        return None
    mount = Mount("volume", volume, FOLDER, read_only=True, no_copy=True)
    reader = ContainerSpec(image, ["-c", SUM, "sh", file], "/bin/sh", mounts=[mount], extra=["--no-healthcheck"])
    return round(abs(float(owned.run("spending", reader).text)), 6)
