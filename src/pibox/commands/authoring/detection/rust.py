"""Reads rust-toolchain.toml."""

from typing import Any

from pibox.commands.authoring.detection.files import ProjectFiles
from pibox.commands.authoring.detection.findings import Findings, Install, expect
from pibox.commands.authoring.detection.tool_names import conda_version

INCLUDED = ("cargo", "clippy", "rustc", "rustfmt", "rust-std", "rust-docs")


def read(files: ProjectFiles, found: Findings) -> None:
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
