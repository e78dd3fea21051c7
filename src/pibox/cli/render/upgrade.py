"""Renders the result of `upgrade`."""

from typing import Any

from pibox.cli.render.console import Result, printable
from pibox.cli.render.image import pin_changes
from pibox.cli.render.status import status_result
from pibox.commands.upgrade import Upgrade
from pibox.core.advice import advise


def upgrade_result(upgrade: Upgrade, *, check: bool) -> Result:
    pins = pin_changes(upgrade.pinning)
    lines = list(pins.values()) or ["There is nothing to upgrade."]
    for name, latest in upgrade.held_back.items():
        lines.append(f"pibox.toml keeps {name} at {upgrade.pinning.new.pins[name].version}; the latest is {latest}.")
    fields: dict[str, Any] = {
        "changed": list(pins),
        "held_back": upgrade.held_back,
        "upgraded": upgrade.build is not None,
    }
    if not (build := upgrade.build):
        return Result(
            printable("\n".join(lines + ([f"To upgrade, run: {advise('upgrade')}"] if check and pins else []))), fields
        )

    fields |= {"image": {"id": build.id, "tag": build.tag} if build.tag else None, "tools": None}
    if upgrade.tools_before is not None and upgrade.tools_after is not None:
        before, after = set(upgrade.tools_before), set(upgrade.tools_after)
        fields["tools"] = {"added": sorted(after - before), "removed": sorted(before - after)}
        lines += [f"Tools {how}: {', '.join(names) or 'none'}" for how, names in fields["tools"].items()]
    else:
        lines.append("pi was not set up before, so there are no old tools to compare with.")
    status = status_result(upgrade.status, applied=True) if upgrade.status else Result(f"Built {build.tag}.")
    return Result(printable("\n".join([*lines, status.text])), (status.fields or {}) | fields, status.error)
