"""Points the sealed providers to the gateway in models.json, and restores the file when the seal is removed."""

from __future__ import annotations

import json
import os
import re
import zlib
from contextlib import nullcontext, suppress
from typing import Any, NamedTuple

from . import exact_json, settings_file, writing
from .flock import one_at_a_time
from .key_paths import ABSENT, value_at, with_value
from .places import Places
from .protocol import EntryError
from .readers.logins import read
from .report import Report, describe

FORMAT = 1
COMMENT = r"//[^\n]*"
Entries = dict[str, dict[str, str]]  # by provider
Logins = dict[str, dict[str, Any]]  # from `pibox login`: each provider's `entry`, and the `url` that it stands for


class Before(NamedTuple):
    """The content of seal.json. It is written first, so that an interrupted change can be undone."""

    text: str | None  # the user's file, with its comments
    ours: list[Entries]  # what may be in the file now


def _outside_strings_without(pattern: str, text: str) -> str:
    return re.sub(rf'("(?:[^"\\]|\\.)*")|{pattern}', r"\1", text)


def parse(text: str | None, path: str) -> dict[str, Any]:
    """pi allows comments and trailing commas in this file."""
    text = _outside_strings_without(r",(?=\s*[\]}])", _outside_strings_without(COMMENT, text or ""))
    models = settings_file.parse(text.strip().encode(), path)
    if not isinstance(models.get("providers", {}), dict):
        raise EntryError(f'{path}: "providers" is not an object. The file is untouched.')
    return models


def plan(
    text: str | None, before: Before | None, wanted: Entries, path: str, logins: Logins | None = None
) -> tuple[str | None, Before | None]:
    """Returns the file's new text, and the record to keep. `logins` yield to what the user has in the file."""
    models = own = parse(text, path)
    if before:
        original = parse(before.text, path)
        own = _without(models, before.ours, original)
    own_text = text if exact_json.same(own, models) else _text(own)
    if before and exact_json.same(_tidy(own), _tidy(original)):
        own_text = before.text
    offered = {name: each["entry"] for name, each in (logins or {}).items() if _fits(own, name, each["url"])}
    if not (wanted := {**offered, **wanted}):
        return own_text, None
    for name, entry in wanted.items():
        for key, value in entry.items():
            own = with_value(own, ("providers", name, key), value)
    return text if exact_json.same(own, models) else _text(own), Before(own_text, [wanted])


def _fits(own: dict[str, Any], name: str, url: str) -> bool:
    """A login must not take over a provider that the user has given another address, or a key of its own."""
    address, key = (value_at(own, ("providers", name, field)) for field in ("baseUrl", "apiKey"))
    return key is ABSENT if address is ABSENT else str(address).rstrip("/") == url


def _text(models: dict[str, Any]) -> str:
    return exact_json.encode(models).decode()


def _tidy(models: dict[str, Any]) -> dict[str, Any]:
    return {"providers": {}, **models}


def _without(models: dict[str, Any], ours: list[Entries], original: dict[str, Any]) -> dict[str, Any]:
    """Removes pibox's values. A value that the user has changed since is kept."""
    providers = dict(models.get("providers", {}))
    written = [(name, *pair) for each in ours for name in each for pair in each[name].items()]
    for name, key, value in written:
        if value_at(providers, (name, key)) == value:
            was = value_at(original, ("providers", name, key))
            providers[name] = {k: v for k, v in {**providers[name], key: was}.items() if v is not ABSENT}
            if not providers[name]:
                del providers[name]
    return {**models, "providers": providers} if "providers" in models else models


def converge_models(places: Places, wanted: Entries, logins: Logins | None = None, *, dry_run: bool = False) -> Report:
    path, record, notes = f"{places.agent}/models.json", f"{places.ours}/seal.json", []
    if logins:  # what the user has typed into /login takes priority
        inside = read(f"{places.agent}/auth.json", [])
        logins = {name: each for name, each in logins.items() if name not in inside}
    if not (wanted or logins) and not os.path.exists(record):
        return Report.empty()
    try:
        with nullcontext() if dry_run else one_at_a_time(places):
            text = settings_file.read(path).decode("utf-8") if os.path.exists(path) else None
            before = _read(record)
            new, after = plan(text, before, wanted, path, logins)
            wanted = after.ours[0] if after else {}
            if not dry_run:
                dropped = {text, before.text if before else None} - {new, after.text if after else None}
                notes = [
                    _keep(places, each) for each in dropped if each and _outside_strings_without(COMMENT, each) != each
                ]
                if after and new != text:
                    _write(record, after._replace(ours=[wanted, *(before.ours if before else ())]))
                if new != text:
                    os.unlink(path) if new is None else writing.replace(path, new.encode())
                if after != before:
                    _write(record, after) if after else os.unlink(record)
    except (EntryError, UnicodeDecodeError) as error:
        return Report([], [], [str(error) if isinstance(error, EntryError) else f"{path} is not UTF-8 text."])
    except OSError as error:
        return Report([], [], [describe(error, path)])
    change = (
        f"point {', '.join(wanted)} to the gateway in models.json" if wanted else "remove the gateway from models.json"
    )
    return Report([change] if new != text else [], notes, [])


def _keep(places: Places, text: str) -> str:
    writing.replace(copy := f"{places.ours}/models-{zlib.crc32(text.encode()):08x}.json", text.encode(), 0o600)
    return f"models.json has been rewritten without its comments. The version that has them is in {copy}."


def unsealed(places: Places) -> bytes | None:
    """Returns models.json as it would be without the gateway, or None if the gateway is not in it."""
    path, before = f"{places.agent}/models.json", _read(f"{places.ours}/seal.json")
    if not (before and os.path.exists(path)):
        return None
    return (plan(settings_file.read(path).decode("utf-8", "replace"), before, {}, path)[0] or "").encode()


def _read(record: str) -> Before | None:
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError), open(record, "rb") as file:
        stored = json.load(file)
        if stored["format"] > FORMAT:
            raise EntryError(f"{record} is from a newer pibox, so models.json is left alone.")
        return Before(stored["text"], stored["ours"])
    return None


def _write(record: str, before: Before) -> None:
    writing.replace(record, json.dumps({"format": FORMAT, **before._asdict()}).encode(), 0o600)
