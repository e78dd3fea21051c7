"""Checks that pi has loaded each file of a linked package, which has no entry in packages[]."""

from __future__ import annotations

from testinfra.host import Host

from .expected import Package, advise
from .links import Links
from .probe_result import ProbeResult
from .settings import Settings
from .verdicts import Say, could_not_ask, fail, warn


def check_loaded(linked: Package, host: Host, settings: Settings, probe_result: ProbeResult, say: Say) -> None:
    links = Links(host, linked, settings)
    if unknown := [name for name in links.wanted if name not in links.offered]:
        fail(
            f"The package has no extension {', '.join(unknown)} to link. It has: {', '.join(links.offered) or 'none'}."
        )
    if probe_result.report is None:
        could_not_ask("pi did not start.")
    files = [f"{extension['file']}/" for extension in probe_result.report["extensions"]]
    absent = [name for name in links.wanted if not any(file.startswith(f"{links.offered[name]}/") for file in files)]
    if missing := [name for name in absent if name not in links.off]:
        fail(
            f"pi has not loaded {', '.join(missing)} from {settings.agent}/extensions. To create missing "
            f"links, run `{advise('up')}`."
        )
    if absent:
        warn(f"Switched off by a rename to .off: {', '.join(absent)}.")
    say(f"linked and loaded: {', '.join(links.wanted) or 'skills only'}")
