"""look_around.py AGENT OPT PATH...: runs on the target, and lists the packages on disk. It needs only Python 3.9."""

from __future__ import annotations

import glob
import json
import os
import sys
from typing import Any

GUARDED = ("settings.json", "mcp.json", "extensions", "skills", "prompts", "themes", "SYSTEM.md", "APPEND_SYSTEM.md")


def manifest(folder: str) -> dict[str, Any]:
    try:
        with open(f"{folder}/package.json", "rb") as file:
            return dict(json.load(file))
    except (OSError, ValueError, TypeError):
        return {}


def about(path: str) -> dict[str, Any]:
    package = manifest(path)
    return {
        "real": os.path.realpath(path) if os.path.exists(path) else None,
        "name": package["name"] if isinstance(package.get("name"), str) else None,
        "is_package": "pi" in package,
        "has_entry": "pi" in package or any(os.path.exists(f"{path}/index.{ending}") for ending in ("ts", "js")),
    }


def main(agent: str, opt: str, *named: str) -> None:
    inside = glob.escape(agent)
    clones = (clone for depth in (3, 4) for clone in glob.glob(f"{inside}/git/{'*/' * depth}.git"))
    listed = {
        "local": glob.glob(f"{inside}/extensions/*"),
        "git": [os.path.dirname(clone) for clone in clones],
        "npm": [f"{agent}/npm/node_modules/{name}" for name in manifest(f"{agent}/npm").get("dependencies") or {}],
        "opt": glob.glob(f"{glob.escape(opt)}/*"),
    }
    paths = {path: about(path) for each in (*listed.values(), named) for path in each}
    guarded = [path for path in (*(f".pi/{name}" for name in GUARDED), ".agents/skills") if os.path.exists(path)]
    json.dump({"listed": listed, "paths": paths, "guarded": guarded}, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
