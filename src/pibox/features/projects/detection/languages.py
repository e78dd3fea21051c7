"""Reads the version files and lock files of Python, Node, Go, Rust, mise and asdf."""

import re
from collections import defaultdict
from typing import Any

import nodesemver
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import Version

from pibox.features.projects.detection.files import LOCK_LIMIT, ProjectFiles
from pibox.features.projects.detection.findings import (
    BASE_NODE,
    RANGE_LIMIT,
    Findings,
    Install,
    Unusable,
    add_variable,
    conda_name,
    conda_version,
    expect,
)

MISE_FILES = (
    *(".mise.toml", "mise.toml", ".mise/config.toml", "mise/config.toml"),
    *(".config/mise.toml", ".config/mise/config.toml"),
)
PIN, LOCK, PYPROJECT = ".python-version", "uv.lock", "pyproject.toml"
TEST_EXTRAS = ("dev", "test", "tests", "testing")
OLD_PYTHONS = r"python_(full_)?version (<|==)"
PACKAGE_JSON = "package.json"
LOCKS = ("npm-shrinkwrap.json", "package-lock.json")  # npm takes the first
MAJORS = (BASE_NODE, "22", "20", "18", "16", "14", "26", "28")  # in the order of preference
INSTALLS = r"\b(npm (ci|install|i)|(pnpm|yarn|bun) (install|i)|yarn)( +--(?!global)[\w=-]+)* *($|[;&|\n)])"
DIRECTIVE = re.compile(r"(?m)^[ \t]*(go|toolchain)[ \t]+(?!default\b)([^\s/]+)[ \t]*(?://.*)?$")
INCLUDED = ("cargo", "clippy", "rustc", "rustfmt", "rust-std", "rust-docs")


def read_version_managers(files: ProjectFiles, found: Findings) -> None:
    for file in MISE_FILES:
        for key, value in (files.toml(file) or {}).items():
            with found.trying(file, key):
                _add_mise_table(found, file, key, value)
    for line in files.lines(".tool-versions") or ():
        name, *versions = line.split()
        _add_tool(found, ".tool-versions", name, versions)


def _add_mise_table(found: Findings, file: str, key: str, value: Any) -> None:
    if key == "tools":
        for name, versions in expect(dict, value).items():
            _add_tool(found, file, name, versions if isinstance(versions, list) else [versions])
    elif key == "env":
        for table in value if isinstance(value, list) else [value]:
            for name, each in expect(dict, table).items():
                with found.trying(file, f"env.{name}"):
                    if name == "_" or each is False or "{{" in str(each) or "{%" in str(each) or "$" in str(each):
                        raise Unusable("Only mise can work out its value. Add what the box needs to box.env.")
                    add_variable(found, file, name, each)
    elif key != "min_version":
        raise Unusable("pibox reads only [tools] and [env], and the box has no mise.")


def _add_tool(found: Findings, file: str, name: str, versions: list[Any]) -> None:
    first, *others = [each.get("version") if isinstance(each, dict) else each for each in versions] or [None]
    with found.trying(file, name if first is None else f"{name} {first}"):
        tool = name.removeprefix("conda:") if name.startswith("conda:") else conda_name(name.removeprefix("core:"))
        if first is None:
            raise Unusable("It has no version.")
        found.choose(file, tool, conda_version(tool, first))
        for other in others:
            found.skip(file, f"{name} {other}", "A box has one version of each tool, so pibox took the first.")
        for option in versions[0].keys() - {"version"} if isinstance(versions[0], dict) else ():
            found.skip(file, f"{name}.{option}", "A tool from conda-forge has no options.")


def read_python_version(files: ProjectFiles, found: Findings) -> None:
    if (lines := files.lines(PIN)) is None:
        return
    first, *others = " ".join(lines).split() or [""]
    with found.trying(PIN, first):
        if not first:
            raise Unusable("It names no version.")
        found.choose(PIN, "python", conda_version("python", first))
        for other in others:
            found.skip(PIN, other, "A box has one version of each tool, so pibox took the first.")


def read_python_project(files: ProjectFiles, found: Findings) -> None:
    manifest, lock = files.toml(PYPROJECT) or {}, files.toml(LOCK, LOCK_LIMIT)
    project = _table(manifest, "project")
    if lock is not None and not manifest:
        found.skip(LOCK, "", f"uv cannot install it without a {PYPROJECT} next to it.")
        return
    if lock is not None:
        found.need(LOCK, "python")
    file, table = (LOCK, lock) if lock and "requires-python" not in project else (PYPROJECT, project)
    if "requires-python" in table:
        with found.trying(file, "requires-python"):
            required = _range(table["requires-python"])
            found.need(file, "python", _written(_with_wheels(required, lock or {})), required)
    if lock is not None:
        _add_uv(files, found, manifest, lock)
    elif "name" in project and not found.runs(r"\binstall\b|\bsync\b"):
        example = 'on_create = ["pip install -e . pytest"]'
        found.skip(PYPROJECT, "dependencies", f"pibox installs them only from a {LOCK}. Under [box], add: {example}")


def _add_uv(files: ProjectFiles, found: Findings, manifest: dict[str, Any], lock: dict[str, Any]) -> None:
    found.need(LOCK, "uv")
    if wanted := _table(manifest, "tool", "uv").get("required-version"):
        with found.trying(PYPROJECT, "tool.uv.required-version"):
            found.need(PYPROJECT, "uv", _written(_range(wanted)), _range(wanted))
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


def read_node_version(files: ProjectFiles, found: Findings) -> None:
    for file in (".nvmrc", ".node-version"):
        if (lines := files.lines(file)) is None:
            continue
        versions = [line for line in lines if "=" not in line]  # nvm keeps KEY=VALUE lines for later use
        with found.trying(file, " ".join(versions)):
            if len(versions) != 1:
                raise Unusable("It must name one version.")
            found.choose(file, "nodejs", conda_version("nodejs", versions[0]))


def read_node_project(files: ProjectFiles, found: Findings) -> None:
    manifest = files.json(PACKAGE_JSON)
    locks = ((name, files.json(name, LOCK_LIMIT)) for name in LOCKS)
    file, lock = next((each for each in locks if each[1] is not None), (PACKAGE_JSON, None))
    if manifest is None:
        if lock is not None:
            found.skip(file, "", f"npm cannot install it without a {PACKAGE_JSON} next to it.")
        return
    has_own_base = any(each.path in (("image", "base"), ("image", "dockerfile")) for each in found.settings)
    if has_own_base:
        found.need(file, "nodejs", BASE_NODE)
    if isinstance(engines := manifest.get("engines"), dict) and "node" in engines:
        with found.trying(PACKAGE_JSON, "engines.node"):
            if (major := _major_in(expect(str, engines["node"]))) != BASE_NODE:
                found.need(PACKAGE_JSON, "nodejs", major)
    if found.runs(INSTALLS):
        found.installs.append(Install(file, _folders(lock or {})))
    elif lock is not None:
        found.installs.append(Install(file, _folders(lock), "npm ci"))


def _major_in(versions: str) -> str:
    if len(versions) <= RANGE_LIMIT:
        for major in MAJORS:
            if nodesemver.satisfies(f"{major}.999.0", versions, loose=True):
                return major
        for named in re.finditer(r"(\d{1,3})(\.\d{1,3})?(\.\d{1,3})?", versions, re.ASCII):
            if nodesemver.satisfies(f"{named[1]}{named[2] or '.0'}{named[3] or '.0'}", versions, loose=True):
                return named[1]
    raise Unusable("pibox found no release of Node in that range. Set nodejs in [tools].")


def _folders(lock: dict[str, Any]) -> list[str]:
    """Returns node_modules, and that of each workspace that has packages of its own."""
    places = lock["packages"] if isinstance(lock.get("packages"), dict) else ()
    parents = {place.partition("node_modules/")[0] for place in places if "node_modules/" in place}
    return ["node_modules", *(f"{each}node_modules" for each in sorted(parents) if each and not each.startswith("../"))]


def read_go(files: ProjectFiles, found: Findings) -> None:
    """Both `go` and `toolchain` name the oldest Go to use. An older one would download that release."""
    oldest: dict[Version, str] = {}
    for file in ("go.mod", "go.work"):
        if (text := files.text(file)) is None:
            continue
        found.need(file, "go")
        for directive, given in DIRECTIVE.findall(text):
            with found.trying(file, f"{directive} {given}"):
                if not (match := re.fullmatch(r"(?:go)?(1(\.\d{1,4}){1,2})((rc|beta)\d+|-.+)?", given, re.ASCII)):
                    raise Unusable("It is not a version of Go.")
                oldest.setdefault(Version(match[1]), file)
    if oldest:
        version = max(oldest)
        found.need(oldest[version], "go", f">={version}", SpecifierSet(f">={version}"))


def read_rust(files: ProjectFiles, found: Findings) -> None:
    if files.has("Cargo.toml"):
        found.need("Cargo.toml", "rust")
        found.installs.append(Install("Cargo.toml", ["target"]))
    for file in ("rust-toolchain", "rust-toolchain.toml"):  # rustup takes the first
        if (lines := files.lines(file)) is None:
            continue
        is_only_a_channel = file == "rust-toolchain" and len(lines) == 1
        with found.trying(file, "[toolchain]"):
            toolchain = {"channel": lines[0]} if is_only_a_channel else (files.toml(file) or {}).get("toolchain")
            _add_toolchain(found, file, expect(dict, toolchain))
        return


def _add_toolchain(found: Findings, file: str, toolchain: dict[str, Any]) -> None:
    channel = toolchain.get("channel", "stable")
    with found.trying(file, f"channel {channel}"):
        found.choose(file, "rust", conda_version("rust", channel))
    for key in ("components", "targets"):
        with found.trying(file, key):
            for name in (each for each in expect(list, toolchain.get(key, [])) if each not in INCLUDED):
                reason = "conda-forge's rust does not include it. If it is a package there, add that to [tools]."
                found.skip(file, f"{key}: {name}", reason)
    if "path" in toolchain:
        found.skip(file, "path", "The box gets Rust from conda-forge.")
