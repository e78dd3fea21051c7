"""The prices that the gateway's meter gets: the user's own, or else the higher of the locked and the newest pi's."""

import io
import json
import logging
import tarfile
from collections.abc import Sequence
from typing import Any

from pibox.core import inputs, times
from pibox.core.errors import PiboxError
from pibox.core.files import write_atomically
from pibox.core.paths import cache_folder
from pibox.image.asking import WITH_PIS_NODE, ask
from pibox.image.resolver import with_npm
from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.project.config.schema import Price
from pibox.project.lock.npmrc import read_npmrc

log = logging.getLogger(__name__)
Model = dict[str, Any]
KEPT = ("provider", "id", "cost", "contextWindow", "maxTokens")
UNKNOWN_LIMITS = {"contextWindow": 1_000_000, "maxTokens": 128_000}
CACHE_WRITE = 1.25  # times the price of input, at each provider that counts such tokens
LOCKED = f"""{WITH_PIS_NODE} && cd /opt/pi/supplied/@earendil-works/pi-ai && exec node --input-type=module -e '
const {{ getBuiltinProviders, getBuiltinModels }} = await import("@earendil-works/pi-ai/providers/all");
const kept = (model) => Object.fromEntries({json.dumps(KEPT)}.map((key) => [key, model[key]]));
console.log(JSON.stringify(getBuiltinProviders().flatMap((name) => getBuiltinModels(name)).map(kept)));'"""
NEWEST = "cd /tmp && cat $(npm pack --silent --fetch-retries=0 --fetch-timeout=8000 @earendil-works/pi-ai@latest)"


def of_providers(project: ApprovedProject, box_image: str) -> dict[str, dict[str, Model]]:
    """The locked catalog is read from the image, because the box can write the copy that pi keeps up to date."""
    assert project.config.seal
    catalog = [*json.loads(ask(project.engine, box_image, LOCKED)), *_newest(project)]
    return {
        name: priced([model for model in catalog if model["provider"] == name], each.prices)
        for name, each in project.config.seal.providers.items()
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
