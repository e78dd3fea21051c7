"""Reads mise.toml, and the .tool-versions of asdf and mise."""

from typing import Any

from pibox.commands.authoring.detection.files import ProjectFiles
from pibox.commands.authoring.detection.findings import Findings, Unusable, expect
from pibox.commands.authoring.detection.tool_names import conda_name, conda_version
from pibox.commands.authoring.detection.variables import add_variable

MISE_FILES = (
    *(".mise.toml", "mise.toml", ".mise/config.toml", "mise/config.toml"),
    *(".config/mise.toml", ".config/mise/config.toml"),
)


def read(files: ProjectFiles, found: Findings) -> None:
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
