"""The spending cap: the budgets and prices that the gateway's meter gets, and the volume on which it counts."""

import io
import json
import logging
import tarfile
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from typing import Any, NamedTuple

from pibox.core import inputs, times
from pibox.core.advice import advise
from pibox.core.errors import PiboxError, StepFailed
from pibox.core.files import write_atomically
from pibox.core.paths import cache_folder
from pibox.image.resolver import with_npm
from pibox.image.tools import WITH_PIS_NODE, ask, tools_image
from pibox.project.approved import ApprovedProject
from pibox.project.config.schema import Price, Provider
from pibox.project.lock.npmrc import read_npmrc
from pibox.project.workspace import Workspace
from pibox.system.engine import Engine, labels, owned
from pibox.system.engine.objects import Mount
from pibox.system.engine.spec import ContainerSpec
from pibox.targets.box.seal import USED_UP, box_config

log = logging.getLogger(__name__)

FOLDER = "/run/pibox/spending"
SUM = """cat "$@" 2>/dev/null | awk '{ total += $1 } END { printf "%.9f", total }'"""
MOVE = """cd /from && for day in day-*; do [ ! -f $day ] || { cat $day >>"$1/$day" && rm $day; } || exit; done"""
NOBODY = (65534, 65534)
Model = dict[str, Any]
KEPT = ("provider", "id", "cost", "contextWindow", "maxTokens")
UNKNOWN_LIMITS = {"contextWindow": 1_000_000, "maxTokens": 128_000}
CACHE_WRITE = 1.25  # times the price of input, at each provider that counts such tokens
LOCKED = f"""{WITH_PIS_NODE} && cd /opt/pi/supplied/@earendil-works/pi-ai && exec node --input-type=module -e '
const {{ getBuiltinProviders, getBuiltinModels }} = await import("@earendil-works/pi-ai/providers/all");
const kept = (model) => Object.fromEntries({json.dumps(KEPT)}.map((key) => [key, model[key]]));
console.log(JSON.stringify(getBuiltinProviders().flatMap((name) => getBuiltinModels(name)).map(kept)));'"""
NEWEST = "cd /tmp && cat $(npm pack --silent --fetch-retries=0 --fetch-timeout=8000 @earendil-works/pi-ai@latest)"


class Budget(NamedTuple):
    file: str  # a daily one has the date after this
    is_daily: bool
    dollars: float
    message: str


def budgets(project: ApprovedProject) -> list[Budget]:
    """Without a budget, the gateway has no meter."""
    seal, found = project.config.seal, []
    if seal and _providers(project) and project.run_budget is not None:
        message = f"{USED_UP}This run has reached its --max-cost of ${project.run_budget:.2f}."
        found.append(Budget(f"{FOLDER}/{project.workspace.box}", False, project.run_budget, message))
    if seal and seal.max_cost is not None:
        message = (
            f"{USED_UP}This box has reached its spending cap of ${seal.max_cost:.2f} for today. To go on, raise "
            f"max_cost under [seal] in pibox.toml, and run on your machine: {advise('up')}"
        )
        found.append(Budget(f"{FOLDER}/day-", True, seal.max_cost, message))
    return found


def _providers(project: ApprovedProject) -> dict[str, Provider]:
    seal = box_config(project).seal
    return seal.providers if seal else {}


def meter_config(project: ApprovedProject) -> bytes:
    """The meter takes no price from this. The user's own are in it to show which config a running gateway has."""
    own = {name: each.model_dump(include={"prices"}) for name, each in _providers(project).items()}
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
        found += [name] if name.endswith("-spending") and workspace.box_behind(name.removesuffix("-spending")) else []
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


def prices_of_providers(project: ApprovedProject, box_image: str) -> dict[str, dict[str, Model]]:
    """The locked catalog is read from the image, because the box can write the copy that pi keeps up to date."""
    catalog = [*json.loads(ask(project.engine, box_image, LOCKED)), *_newest(project)]
    return {
        name: priced([model for model in catalog if model["provider"] == name], each.prices)
        for name, each in _providers(project).items()
    }


def priced(catalog: Sequence[Model], own: dict[str, Price]) -> dict[str, Model]:
    """Returns the models that have a price. The catalog has 0 for an unknown one, and prices images apart."""
    models: dict[str, Model] = {}
    for each in catalog:
        limits = {key: each.get(key) or most for key, most in UNKNOWN_LIMITS.items()}
        costs, cost = models.get(each["id"], {}).get("costs", []), each["cost"]
        if min(cost["input"], cost["output"]) > 0 and not {"imageOutput", "perImage"} & {*cost}:
            costs = [*costs, _with_cache_prices(cost) | {"tiers": list(map(_with_cache_prices, cost.get("tiers", ())))}]
        models[each["id"]] = limits | {"costs": costs}
    for name, price in own.items():
        cached = {"cacheRead": price.cache_read, "cacheWrite": price.cache_write}
        cost = _with_cache_prices({"input": price.input, "output": price.output})
        cost |= {kind: dollars for kind, dollars in cached.items() if dollars is not None}
        models[name] = models.get(name, UNKNOWN_LIMITS) | {"costs": [cost]}
    return {name: model for name, model in models.items() if model["costs"]}


def _with_cache_prices(cost: dict[str, Any]) -> dict[str, Any]:
    read, write = cost.get("cacheRead"), cost.get("cacheWrite")
    return cost | {"cacheRead": read or cost["input"], "cacheWrite": write or cost["input"] * CACHE_WRITE}


def _newest(project: ApprovedProject) -> list[Model]:
    """Asks the npm registry once a day. If that fails, the last answer holds."""
    file, today = cache_folder() / "prices.json", inputs.read(times.today)
    try:
        saved = json.loads(file.read_bytes())
    except (OSError, ValueError):
        saved = {"day": "", "models": []}
    if saved["day"] != today:
        log.info("Looking up the newest prices of models")
        try:
            package = with_npm(project, tools_image(project), read_npmrc(project.workspace), NEWEST, {}, 60).stdout
            saved["models"] = models_in(package) or saved["models"]
        except (PiboxError, tarfile.TarError):
            log.info("The npm registry gave no answer, so the prices stay as they are until tomorrow")
        write_atomically(file, json.dumps(saved | {"day": today}).encode())
    return list(saved["models"])


def models_in(package: bytes) -> list[Model]:
    """Reads the catalog's data files. No code of the package runs, since the user has not chosen this version."""
    found: list[Model] = []

    def keep(value: dict[str, Any]) -> dict[str, Any]:
        if value.get("type", "chat") == "chat" and {*KEPT} <= {*value}:
            found.append({key: value[key] for key in KEPT})
        return value

    with tarfile.open(fileobj=io.BytesIO(package)) as archive:
        for member in archive:
            if "/providers/" in member.name and member.name.endswith(".json") and (file := archive.extractfile(member)):
                json.load(file, object_hook=keep)
    return found
