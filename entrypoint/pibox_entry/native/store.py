"""Resolves and vendors packages with the install's own Node, as a build does with the image's."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..vendor.install import install, run_scripts
from ..vendor.npm import AGE_KEYS, VendorError
from ..vendor.pi import LAUNCHER, hook_sources
from ..vendor.resolve import resolve_all
from .layout import Layout, is_done, mark_done, remove

Wanted = dict[str, dict[str, Any]]  # by name: the pin, whether its scripts run, and its source's path once it is sent


class Store:
    def __init__(self, layout: Layout, node: dict[str, Any]) -> None:
        self.layout, self.node = layout, node

    def place(self, name: str, package: dict[str, Any]) -> Path:
        """Returns a package's folder.

        It depends on Node for pi's launcher, and for install scripts that compile code.
        """
        node = self.node["path"] if name == "pi" else self.node["version"] if package["scripts"] else ""
        own = [*map(bytes.decode, hook_sources().values()), LAUNCHER] if name == "pi" else []
        inputs = [package["pin"], package["fit"], node, *own]
        key = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:12]
        return self.layout.store / f"{name}-{key}" / name

    def lacking(self, wanted: Wanted) -> list[str]:
        places = {name: self.place(name, package) for name, package in wanted.items()}
        return [name for name, place in places.items() if not is_done(place)]

    def resolve(self, requests: dict[str, Any], sources: dict[str, str], access: dict[str, str]) -> dict[str, Any]:
        with self._npm(access) as scratch:
            (scratch / "requests.json").write_text(json.dumps(requests))
            for name, source in sources.items():
                (scratch / f"{name}.tar").symlink_to(source)
            return resolve_all(scratch)

    def fill(self, wanted: Wanted, access: dict[str, str]) -> dict[str, Any]:
        """Installs the missing packages, and returns the error of each that failed. The others are kept."""
        errors: dict[str, Any] = {}
        names = self.lacking(wanted)

        def each(step: Callable[[Path, Path], None], among: list[str]) -> None:
            def attempt(name: str) -> None:
                try:
                    step(scratch / "inputs" / name, self.place(name, wanted[name]))
                except VendorError as error:
                    errors[name] = {"error": {"code": error.code, "message": str(error)}}

            with ThreadPoolExecutor(3) as pool:
                list(pool.map(attempt, among))

        try:
            with self._npm(access) as scratch:
                for name in names:
                    remove(self.place(name, wanted[name]).parent)
                    _write_inputs(scratch / "inputs" / name, wanted[name])
                each(install, names)
                os.unlink(os.environ.pop("NPM_CONFIG_GLOBALCONFIG"))  # the token is not for install scripts
                each(run_scripts, [name for name in names if wanted[name]["scripts"] and name not in errors])
            for name in set(names) - set(errors):
                mark_done(self.place(name, wanted[name]))
        finally:
            for name in self.lacking(wanted):
                remove(self.place(name, wanted[name]).parent)
        return errors

    @contextmanager
    def _npm(self, access: dict[str, str]) -> Iterator[Path]:
        """Sets npm up with the user's registry. This machine's own ~/.npmrc takes priority over it."""
        self.layout.scratch.mkdir(exist_ok=True)
        memory, prefix = os.path.split(self.layout.token_prefix)
        with (
            tempfile.TemporaryDirectory(dir=self.layout.scratch) as scratch,
            tempfile.TemporaryDirectory(prefix=prefix, dir=memory) as private,
        ):
            Path(private, "npmrc").write_text(access["npmrc"], encoding="utf-8")
            os.environ["NPM_CONFIG_GLOBALCONFIG"] = f"{private}/npmrc"
            Path(private, "own").write_bytes(_own_npmrc())
            os.environ["NPM_CONFIG_USERCONFIG"] = f"{private}/own"
            os.environ["PATH"] = f"{os.path.dirname(self.node['path'])}:{os.environ['PATH']}"
            os.environ.setdefault("NPM_CONFIG_CACHE", f"{scratch}/cache")
            if access["certificates"]:
                os.environ["NODE_EXTRA_CA_CERTS"] = access["certificates"]
            tempfile.tempdir = scratch  # /tmp is small on many a NAS
            try:
                yield Path(scratch)
            finally:
                tempfile.tempdir = None


def _own_npmrc() -> bytes:
    """Returns this machine's ~/.npmrc without a minimum release age. A request brings the one that applies."""
    named = [os.environ.pop(name) for name in list(os.environ) if name.lower() == "npm_config_userconfig"]
    file = Path(os.path.expanduser(next(filter(None, named), "~/.npmrc")))
    lines = file.read_bytes().splitlines(keepends=True) if file.is_file() else []
    return b"".join(
        line for line in lines if line.partition(b"=")[0].decode("utf-8-sig", "replace").strip(" \t'\"") not in AGE_KEYS
    )


def _write_inputs(folder: Path, package: dict[str, Any]) -> None:
    folder.mkdir(parents=True)
    (folder / "pin.json").write_text(package["pin"], encoding="utf-8")
    (folder / "fit.json").write_text(package["fit"], encoding="utf-8")
    if package["scripts"]:
        (folder / "scripts").touch()
    if package.get("source"):
        (folder / "source.tar").symlink_to(package["source"])
