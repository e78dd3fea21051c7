"""How the volume differs from the image's defaults."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import settings_file
from ..exact_json import dumps, same
from ..key_paths import ABSENT, leaves, value_at
from ..manifest import MODELS, Manifest
from ..places import Places
from ..protocol import EntryError
from ..report import Report
from .observe import Observation, observe
from .plan_files import names_file
from .plan_packages import without_overrides
from .plan_settings import is_named


def differences(manifest: Manifest, seen: Observation) -> list[dict[str, str | None]]:
    """Returns a row for each default. Values are JSON text, so that numbers keep their exact spelling."""
    settings = without_overrides(seen.settings, seen.record.overrides)
    rows: list[dict[str, str | None]] = []
    for path, default in leaves(manifest.settings):
        value = value_at(settings, path)
        state = "deleted" if value is ABSENT else "default" if same(value, default) else "edited"
        shown = None if value is ABSENT else dumps(value, None)
        rows.append({"key": ".".join(path), "state": state, "default": dumps(default, None), "value": shown})
    for name, file in manifest.files.items():
        state = {None: "deleted", file.digest: "default"}.get(seen.files[name], "edited")
        rows.append({"key": f"~/{name}", "state": state, "default": None, "value": None, "source": file.source})
    return rows


def _without_seal(seen: Observation) -> Observation:
    """The gateway's lines in models.json are not an edit of the user's."""
    if MODELS not in seen.files:
        return seen
    import hashlib  # most boxes need neither

    from ..models import unsealed

    own = unsealed(seen.places)
    return seen if own is None else seen._replace(files={**seen.files, MODELS: hashlib.sha256(own).hexdigest()})


def unknown_keys(manifest: Manifest, keys: list[str]) -> list[str]:
    def is_known(key: str) -> bool:
        settings = any(is_named(path, [key]) for path, _ in leaves(manifest.settings))
        return settings or any(names_file(path, [key]) for path in manifest.files)

    return [key for key in keys if not is_known(key)]


def review(manifest: Manifest, places: Places, reset: list[str], apply: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Resets the keys in `reset` by calling `apply`, and returns the remaining differences."""
    unknown = unknown_keys(manifest, reset)
    answer = apply() if reset and not unknown else Report.empty()._asdict()
    try:
        rows = differences(manifest, _without_seal(observe(manifest, places, settings_file.read(places.settings))))
    except (EntryError, OSError) as error:
        rows, answer["problems"] = [], [str(error)]
    return {**answer, "defaults": rows, "unknown": unknown}
