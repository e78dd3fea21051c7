"""Finds the packages and extensions that are not in the config, and asks whether pi loaded them."""

from __future__ import annotations

import json
import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from testinfra.host import Host

from .expected import expected
from .links import stem
from .probe_result import ProbeResult
from .settings import Settings

OFF = "pibox-off("


@dataclass
class Item:
    place: str  # local, git, npm, opt or project
    source: str
    state: str  # loaded, off, duplicate, dead, idle, unregistered, or unknown where pi did not start
    note: str = ""
    name: str = ""
    tools: list[str] = field(default_factory=list)


def _folder(identity: str, agent: str) -> str:
    kind, _, name = identity.partition(":")
    return {"npm": f"{agent}/npm/node_modules/", "git": f"{agent}/git/", "local": ""}[kind] + name


def _source(entry: dict[str, Any]) -> str:
    return str(entry["entry"]["source"] if isinstance(entry["entry"], dict) else entry["entry"])


class Disk:
    def __init__(self, host: Host, settings: Settings) -> None:
        self.entries = [] if settings.fault else [entry for entry in settings.entries() if entry["identity"]]
        named = [_folder(entry["identity"], settings.agent) for entry in self.entries]
        named += [package.root for package in expected().packages]
        given = settings.content.get("extensions")
        plain = (
            [each for each in given if re.fullmatch(r"[/~.\w][^*?:]*", str(each))] if isinstance(given, list) else []
        )
        self.extension_paths = {
            str(each): posixpath.join(settings.agent, re.sub("^~", lambda _: settings.home, str(each)))
            for each in plain
        }
        named += self.extension_paths.values()
        script = Path(__file__).with_name("look_around.py").read_text("utf-8")
        command = [expected().python, "-IS", "-c", script, settings.agent, expected().opt, *named]
        found = json.loads(host.check_output(shlex.join(command)))
        self.listed: dict[str, list[str]] = found["listed"]
        self.paths: dict[str, dict[str, Any]] = found["paths"]
        self.guarded: list[str] = found["guarded"]  # what of the project needs pi's trust


class Places:
    def __init__(self, disk: Disk, settings: Settings, probe_result: ProbeResult) -> None:
        self.disk, self.settings, self.probe_result, self.report = (
            disk,
            settings,
            probe_result,
            probe_result.report or {},
        )
        self._ours = tuple(f"{disk.paths[package.root]['real']}/" for package in expected().packages)
        self._claimed: set[str] = set()
        self.items = [*self._entries(), *self._loose(), *self._unregistered(), *self._others()]
        running = {
            each.npm_name: each.root for each in expected().packages if each.npm_name and probe_result.loaded(each)
        }
        for item in self.items:
            if item.state == "loaded" and item.place != "project":
                if item.name in running:
                    item.state, item.note = "duplicate", f"pi loads it as well as {running[item.name]}."
                running.setdefault(item.name, item.source)

    @property
    def running(self) -> set[str]:
        """The names of the packages and files whose extensions pi runs."""
        names = {stem(item["file"]) for item in self.report.get("extensions", [])}
        names |= {item.name for item in self.items if item.state in ("loaded", "duplicate")}
        for package in (each for each in expected().packages if self.probe_result.names("extensions", each)):
            names |= {package.name, package.npm_name or "", package.repository or ""}
        return {posixpath.basename(name) for name in names}

    def _item(self, place: str, source: str, name: str, files: set[str], otherwise: tuple[str, str]) -> Item:
        self._claimed |= files
        tools = [tool["name"] for tool in self.report.get("tools", []) if tool["file"] in files]
        if files:
            return Item(place, source, "loaded", name=name, tools=tools)
        return Item(
            place, source, *(("unknown", "") if otherwise[0] == "idle" and not self.report else otherwise), name
        )

    def _entries(self) -> Iterator[Item]:
        first: dict[str, int] = {}
        ours = {f"local:{package.path}" for package in expected().packages}
        for entry in self.disk.entries:
            source, identity = _source(entry), entry["identity"]
            kind, path = identity.partition(":")[0], _folder(identity, self.settings.agent)
            place = "opt" if path.startswith((f"{expected().opt}/", "/opt/")) else kind
            name = self.disk.paths[path]["name"] or stem(path)
            if first.setdefault(identity, entry["index"]) != entry["index"]:
                yield Item(
                    place, source, "duplicate", f"pi uses only packages[{first[identity]}], which is the same package."
                )
            elif source.startswith(OFF):
                source = source[len(OFF) : -1]
                place = "npm" if source.startswith("npm:") else "git" if ":" in source else "local"
                yield Item(place, source, "off", "pi loads pibox's copy instead.")
            elif identity not in ours:
                files = {each["file"] for each in self.report.get("origins", []) if each["name"] == source}
                yield self._item(place, source, name, files, self._why_not(entry, kind, path))

    def _why_not(self, entry: dict[str, Any], kind: str, path: str) -> tuple[str, str]:
        if not self.disk.paths[path]["real"]:
            online = "It is not installed. pi installs it the next time it starts with a network."
            return "dead", f"{path} does not exist." if kind == "local" else online
        return ("off", "Its filters load nothing.") if entry["off"] else ("idle", "pi loads nothing from it.")

    def _loose(self) -> Iterator[Item]:
        patterns = self.settings.content.get("extensions")
        minus = [str(each)[1:] for each in patterns if str(each)[:1] in "-!"] if isinstance(patterns, list) else []
        for path in sorted(self.disk.listed["local"]):
            about, short = self.disk.paths[path], f"extensions/{posixpath.basename(path)}"
            given = (each for each in self.report.get("origins", []) if f"{each['given']}/".startswith(f"{path}/"))
            files, is_ours = {each["file"] for each in given}, f"{about['real']}/".startswith(self._ours)
            if path.endswith(".off"):
                otherwise = "off", "It is renamed to .off."
            elif not about["real"]:
                otherwise = "dead", "It is a broken link."
            elif is_ours or not (files or about["has_entry"] or path.endswith((".ts", ".js"))):
                continue
            elif any(f"{pattern}/".startswith((f"{short}/", f"{path}/")) for pattern in minus):
                otherwise = "off", 'The "extensions" setting switches it off.'
            else:
                otherwise = "idle", "pi does not load it. An extensions/index.ts hides the files beside it."
            yield self._item("local", short, about["name"] or stem(path), files, otherwise)

    def _unregistered(self) -> Iterator[Item]:
        named = [_folder(entry["identity"], self.settings.agent) for entry in self.disk.entries]
        used = [f"{path}/" for path in (*named, *(each["file"] for each in self.report.get("origins", [])))]
        used += [f"{package.root}/" for package in expected().packages]
        vendored = {name for package in expected().packages for name in (package.npm_name, package.name)}
        for place in ("git", "npm", "opt"):
            for path in sorted(self.disk.listed[place]):
                about = self.disk.paths[path]
                name = about["name"] or posixpath.basename(path)
                is_spare = name not in vendored and not any(each.startswith(f"{path}/") for each in used)
                if is_spare and (place != "opt" or about["is_package"]):
                    yield Item(place, path, "unregistered", "It is on disk, but packages[] does not list it.", name)

    def _others(self) -> Iterator[Item]:
        """Yields the extensions from a trusted project, and from paths in the `extensions` setting."""
        for source, path in self.disk.extension_paths.items():
            if not self.disk.paths[path]["real"]:
                yield Item("local", source, "dead", 'The "extensions" setting lists it, but it does not exist.')
        extensions = {each["file"] for each in self.report.get("extensions", [])}
        for each in self.report.get("origins", []):
            file = each["file"]
            is_other = file in extensions and file.startswith("/") and expected().owner(file) == file
            if is_other and file not in self._claimed and each["scope"] != "temporary":
                name = stem(posixpath.dirname(file) if stem(file) == "index" else file)
                place = "project" if each["scope"] == "project" else "local"
                yield self._item(place, each["given"], name, {file}, ("", ""))
