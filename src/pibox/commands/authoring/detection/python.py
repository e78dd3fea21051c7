"""Reads .python-version, uv.lock and pyproject.toml."""

import re
from collections import defaultdict
from typing import Any

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from pibox.commands.authoring.detection.files import LOCK_LIMIT, ProjectFiles
from pibox.commands.authoring.detection.findings import Findings, Install, Unusable, expect
from pibox.commands.authoring.detection.tool_names import RANGE_LIMIT, conda_version

PIN, LOCK, MANIFEST = ".python-version", "uv.lock", "pyproject.toml"
TEST_EXTRAS = ("dev", "test", "tests", "testing")
OLD_PYTHONS = r"python_(full_)?version (<|==)"


def read_version(files: ProjectFiles, found: Findings) -> None:
    if (lines := files.lines(PIN)) is None:
        return
    first, *others = " ".join(lines).split() or [""]
    with found.trying(PIN, first):
        if not first:
            raise Unusable("It names no version.")
        found.choose(PIN, "python", conda_version("python", first))
        for other in others:
            found.skip(PIN, other, "A box has one version of each tool, so pibox took the first.")


def read_project(files: ProjectFiles, found: Findings) -> None:
    manifest, lock = files.toml(MANIFEST) or {}, files.toml(LOCK, LOCK_LIMIT)
    project = _table(manifest, "project")
    if lock is not None and not manifest:
        found.skip(LOCK, "", f"uv cannot install it without a {MANIFEST} next to it.")
        return
    if lock is not None:
        found.need(LOCK, "python")
    file, table = (LOCK, lock) if lock and "requires-python" not in project else (MANIFEST, project)
    if "requires-python" in table:
        with found.trying(file, "requires-python"):
            required = _range(table["requires-python"])
            found.need(file, "python", _written(_with_wheels(required, lock or {})), required)
    if lock is not None:
        _add_uv(files, found, manifest, lock)
    elif "name" in project and not found.runs(r"\binstall\b|\bsync\b"):
        example = 'on_create = ["pip install -e . pytest"]'
        found.skip(MANIFEST, "dependencies", f"pibox installs them only from a {LOCK}. Under [box], add: {example}")


def _add_uv(files: ProjectFiles, found: Findings, manifest: dict[str, Any], lock: dict[str, Any]) -> None:
    found.need(LOCK, "uv")
    if wanted := _table(manifest, "tool", "uv").get("required-version"):
        with found.trying(MANIFEST, "tool.uv.required-version"):
            found.need(MANIFEST, "uv", _written(_range(wanted)), _range(wanted))
    command = ["uv sync --frozen", *(["--all-packages"] if _table(lock, "manifest").get("members") else [])]
    command += [
        f"--extra {name}" for name in TEST_EXTRAS if name in _table(manifest, "project", "optional-dependencies")
    ]
    found.installs.append(Install(LOCK, [".venv"], None if found.runs(r"\buv sync\b") else " ".join(command)))
    # uv's cache is on another volume than .venv, so it cannot link files from there.
    found.set(LOCK, ("box", "env", "UV_LINK_MODE"), "copy")
    python = found.version_of("python")
    if files.has(PIN) and python and files.lines(PIN) != [python.version]:
        # Otherwise uv would pass over the Python on PATH, and download the very release that the file names.
        found.set(PIN, ("box", "env", "UV_PYTHON"), "python3")


def _table(content: Any, *path: str) -> dict[str, Any]:
    for key in path:
        content = content.get(key) if isinstance(content, dict) else None
    return content if isinstance(content, dict) else {}


def _range(given: object) -> SpecifierSet:
    text = expect(str, given).strip()
    if len(text) > RANGE_LIMIT:
        raise Unusable(f"It is over the limit of {RANGE_LIMIT} characters.")
    try:
        return SpecifierSet(f"=={text}" if text[:1].isdigit() else text)
    except InvalidSpecifier:
        raise Unusable('It is not a range of versions, such as ">=3.11".') from None


def _written(versions: SpecifierSet) -> str:
    """Returns the range as a value for [tools], with the lower bound first."""
    bounds = sorted(versions, key=lambda bound: (not bound.operator.startswith(">"), str(bound)))
    return ",".join(str(bound).replace("===", "==") for bound in bounds) or "*"


def _with_wheels(required: SpecifierSet, lock: dict[str, Any]) -> SpecifierSet:
    """Leaves out the Pythons that are too new for a locked package. It would have to be compiled for those."""
    packages = _tables_in(lock.get("package"))
    newest: dict[str, int] = defaultdict(int)
    portable = set()
    for package in packages:
        name = str(package.get("name"))
        wheels = " ".join(str(each.get("url") or each.get("path")) for each in _tables_in(package.get("wheels")))
        if re.search(r"-(none-any|(abi3|none)-manylinux)", wheels):
            portable.add(name)
        newest[name] = max([newest[name], *map(int, re.findall(r"-cp3(\d\d?)-cp3\d+m?-manylinux", wheels))])
    compiled = newest.keys() - portable - _only_for_old_pythons(packages)
    minor = min(filter(None, map(newest.get, compiled)), default=None)
    if minor and required.contains(f"3.{minor}.999") and required.contains(f"3.{minor + 1}.999"):
        return required & f"<3.{minor + 1}"
    return required


def _only_for_old_pythons(packages: list[dict[str, Any]]) -> set[str]:
    uses: dict[str, list[str]] = defaultdict(list)
    for package in packages:
        for each in _tables_in(package.get("dependencies")):
            uses[str(each.get("name"))].append(str(each.get("marker")))
    return {name for name, markers in uses.items() if all(re.search(OLD_PYTHONS, marker) for marker in markers)}


def _tables_in(array: object) -> list[dict[str, Any]]:
    return [each for each in array if isinstance(each, dict)] if isinstance(array, list) else []
