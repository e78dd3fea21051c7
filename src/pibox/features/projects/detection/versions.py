"""Reads the files that name the versions of tools: those of mise, asdf and each language's version manager."""

from typing import Any

from pibox.features.projects.detection.files import ProjectFiles
from pibox.features.projects.detection.findings import (
    Findings,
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
VERSION_FILES = {".nvmrc": "nodejs", ".node-version": "nodejs", ".ruby-version": "ruby", ".java-version": "openjdk"}
VERSION_FILES |= {".bun-version": "bun"}
PIN = ".python-version"
INCLUDED = ("cargo", "clippy", "rustc", "rustfmt", "rust-std", "rust-docs")


def read(files: ProjectFiles, found: Findings) -> None:
    for each in (_read_version_managers, _read_python_version, _read_version_files, _read_rust_toolchain):
        each(files, found)


def _read_version_managers(files: ProjectFiles, found: Findings) -> None:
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


def _read_python_version(files: ProjectFiles, found: Findings) -> None:
    if (lines := files.lines(PIN)) is None:
        return
    first, *others = " ".join(lines).split() or [""]
    with found.trying(PIN, first):
        if not first:
            raise Unusable("It names no version.")
        found.choose(PIN, "python", conda_version("python", first))
        for other in others:
            found.skip(PIN, other, "A box has one version of each tool, so pibox took the first.")


def _read_version_files(files: ProjectFiles, found: Findings) -> None:
    for file, tool in VERSION_FILES.items():
        if (lines := files.lines(file)) is None:
            continue
        versions = [line for line in lines if "=" not in line]  # nvm keeps KEY=VALUE lines for later use
        with found.trying(file, " ".join(versions)):
            if len(versions) != 1:
                raise Unusable("It must name one version.")
            found.choose(file, tool, conda_version(tool, versions[0]))


def _read_rust_toolchain(files: ProjectFiles, found: Findings) -> None:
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
