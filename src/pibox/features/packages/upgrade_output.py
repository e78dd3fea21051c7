"""Shows the result of `upgrade`, with where to read about each new version."""

import re
from typing import Any, NamedTuple

from pibox.command.up import status_result
from pibox.core.advice import advise
from pibox.features.packages.output import pin_changes
from pibox.features.packages.upgrade import Upgrade
from pibox.features.verify import cost
from pibox.project.lock.file import Pin
from pibox.project.lock.update import is_older
from pibox.project.pinning import Pinning
from pibox.system.console import Result, printable
from pibox.verify.runner import VerifyReport

VERSION_HEADING = re.compile(r"(?m)^#{1,3} [^\n]*?(?<![\d.])(\d+\.\d+\.\d+(?:-[A-Za-z][\w.]*)?)")
CHANGELOG_LINES, NAMES_SHOWN = 15, 10


class News(NamedTuple):
    dependencies: list[str]  # as NAME@VERSION, if the package had no dependency of that name
    install_scripts: list[str]  # the packages that have one now, and had none
    changelog: str


def news_of(pinning: Pinning) -> dict[str, News]:
    old = pinning.pair.pins
    moved = {name: pin for name, pin in pinning.new.pins.items() if name in old and old[name] != pin}
    return {name: _between(name, old[name], pin, pinning.changelogs.get(name, "")) for name, pin in moved.items()}


def _between(name: str, old: Pin, new: Pin, changelog: str) -> News:
    known = {dependency for dependency, _ in old.dependencies.values()}
    added = {f"{dependency}@{version}" for dependency, version in new.dependencies.values() if dependency not in known}
    scripts = [each for each in new.with_install_scripts(name) if each not in old.with_install_scripts(name)]
    return News(sorted(added), scripts, entries_since(changelog, old, new))


def entries_since(changelog: str, old: Pin, new: Pin) -> str:
    """Returns the sections whose headings name a version after the old one, up to the new one."""
    if not (old.version and new.version):
        return ""
    headings = list(VERSION_HEADING.finditer(changelog))
    ends = [*(heading.start() for heading in headings[1:]), len(changelog)]
    sections = (
        changelog[heading.start() : end].strip()
        for heading, end in zip(headings, ends, strict=False)
        if is_older(old.version, than=heading[1]) and not is_older(new.version, than=heading[1])
    )
    return "\n\n".join(sections)


def upgrade_result(upgrade: Upgrade, *, check: bool) -> Result:
    pins, news = pin_changes(upgrade.pinning), _news(upgrade)
    lines = [line for name, change in pins.items() for line in (change, *_details(news.get(name, {})))]
    if not (pins or upgrade.failed or upgrade.other_projects):
        lines.append("There is nothing to upgrade.")
    for name, failure in upgrade.failed.items():
        lines.append(f"Held back {' '.join(filter(None, [name, failure['version']]))}: {failure['reason']}")
    for name, latest in upgrade.held_back.items():
        lines.append(f"pibox.toml keeps {name} at {upgrade.pinning.new.pins[name].version}; the latest is {latest}.")
    lines += _other_projects(upgrade, "would get" if check else "will get")
    fields: dict[str, Any] = {
        "changed": list(pins),
        "held_back": upgrade.held_back,
        "failed": upgrade.failed,
        "news": news,
        "other_projects": upgrade.other_projects,
        "upgraded": upgrade.build is not None,
    }
    if check and pins:
        lines.append(f"To upgrade, run: {advise('upgrade')}")
    if upgrade.build:
        before, after = (report.tools if report else None for report in (upgrade.before, upgrade.after))
        fields["tools"] = None if before is None or after is None else _difference(before, after)
        lines += [f"Tools {how}: {', '.join(names) or 'none'}" for how, names in (fields["tools"] or {}).items()]
        if not upgrade.before:
            lines.append("pi was not set up before, so there are no old tools to compare with.")
        if pins and upgrade.pinning.old:
            lines.append(f"To go back, run: {advise('upgrade', '--undo')}")
    return _with_status(upgrade, lines, fields)


def undo_result(undone: Upgrade) -> Result:
    pins = pin_changes(undone.pinning)
    lines = [*pins.values(), *_other_projects(undone, "will get back")]
    lines += [
        f"{name} stays as it is, because its pin or its source has changed since the upgrade."
        for name in undone.left_alone
    ]
    fields = {
        "changed": list(pins),
        "left_alone": list(undone.left_alone),
        "other_projects": undone.other_projects,
        "undone": bool(undone.build or undone.other_projects),
    }
    return _with_status(undone, lines or ["The pins are those from before the last upgrade already."], fields)


def _with_status(upgrade: Upgrade, lines: list[str], fields: dict[str, Any]) -> Result:
    if not (build := upgrade.build):
        return Result(printable("\n".join(lines)), fields)
    fields["image"] = {"id": build.id, "tag": build.tag} if build.tag else None
    status = status_result(upgrade.status, applied=True) if upgrade.status else Result(f"Built {build.tag}.")
    return Result(printable("\n".join([*lines, status.text])), (status.fields or {}) | fields, status.error)


def _other_projects(upgrade: Upgrade, verb: str) -> list[str]:
    if not (count := upgrade.other_projects):
        return []
    return [f"{count} other {'projects' if count > 1 else 'project'} {verb} these personal packages at the next `up`."]


def _difference(before: list[str], after: list[str]) -> dict[str, list[str]]:
    return {"added": sorted(set(after) - set(before)), "removed": sorted(set(before) - set(after))}


def _news(upgrade: Upgrade) -> dict[str, dict[str, Any]]:
    """Hooks, tools and costs are None unless pi has run with both versions."""

    def of(name: str, news: News) -> dict[str, Any]:
        found: dict[str, Any] = {**news._asdict(), "hooks": None, "tools": None, "cost": None}
        (was, cost_before), (now, cost_after) = (_seen(report, name) for report in (upgrade.before, upgrade.after))
        if was and now:
            found |= {kind: _difference(was[kind], now[kind])["added"] for kind in ("hooks", "tools")}
        if cost_before and cost_after:
            found["cost"] = {"before": cost_before, "after": cost_after}
        return found

    return {name: of(name, news) for name, news in news_of(upgrade.pinning).items()}


def _seen(report: VerifyReport | None, name: str) -> tuple[dict[str, Any] | None, dict[str, Any] | None]:
    if not report or report.tools is None:
        return None, None
    packages, costs = (
        {each["name"]: each for each in kind} for kind in (report.packages, (report.costs or {}).get("packages", []))
    )
    return packages.get(name), costs.get(name)


def _details(news: dict[str, Any]) -> list[str]:
    lines = []
    for kind in ("dependencies", "install_scripts", "hooks", "tools"):
        if names := news.get(kind):
            more = f" and {len(names) - NAMES_SHOWN} more" if names[NAMES_SHOWN:] else ""
            lines.append(f"New {kind.replace('_', ' ')}: {', '.join(names[:NAMES_SHOWN])}{more}")
    if news.get("cost"):
        lines.append(f"Cost: {cost.change(**news['cost'])}")
    if changelog := [line for line in news.get("changelog", "").splitlines() if line.strip()]:
        lines += [
            "Changelog:",
            *(f"  {line if len(line) <= 160 else line[:157] + '...'}" for line in changelog[:CHANGELOG_LINES]),
        ]
        if hidden := len(changelog[CHANGELOG_LINES:]):
            lines.append(f"  --json has the other {hidden} lines.")
    return [f"    {line}" for line in lines]
