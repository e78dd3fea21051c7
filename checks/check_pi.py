"""Checks what the real pi says that it loaded."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import pytest
from testinfra.host import Host

from . import remedies
from .check_settings import Entries
from .expected import Package, advise, expected
from .links import Links
from .mcp_result import McpResult
from .probe_result import ProbeResult
from .settings import Settings, entry_of
from .turn_result import TurnResult
from .verdicts import Say, could_not_ask, fail, skipped, warn

EXPECTABLE = ("tools", "commands", "skills", "flags", "extensions")


def check_starts(probe_result: ProbeResult, say: Say) -> None:
    faults = probe_result.faults()
    ours = {package.name for package in expected().packages}
    others = " ".join(
        f"{file}: {fault}{remedies.for_conflict_in(fault, file, probe_result)}"
        for file, fault in faults.items()
        if file not in ours
    )
    if probe_result.report is None:
        fail(
            f"pi does not start, because of {', '.join(faults)}. {others}".strip() if faults else probe_result.ending()
        )
    if others:
        fail(others)
    say("pi starts")


def check_no_conflict(probe_result: ProbeResult, say: Say) -> None:
    """pi itself stops for a tool that is registered twice, unless that happens in session_start."""
    if probe_result.report is None:
        could_not_ask("pi did not start.")
    owners: dict[str, dict[str, str]] = defaultdict(dict)  # of each tool, with the file that registers it
    for tool in probe_result.report["registered_tools"]:
        owners[tool["name"]][expected().owner(tool["file"])] = tool["file"]
    if twice := {f"{name} ({' and '.join(sorted(who))})": who for name, who in owners.items() if len(who) > 1}:
        remedy = remedies.for_conflict(list(next(iter(twice.values())).values()), probe_result)
        fail(
            f"Registered more than once, so one hides the other: {', '.join(twice)}.{remedy}",
            {owner for who in twice.values() for owner in who},
        )
    say("no tool is registered twice")


def check_loaded(
    package: Package, host: Host, probe_result: ProbeResult, settings: Settings, entries: Entries, say: Say
) -> None:
    if fault := probe_result.faults().get(package.name):
        remedy = remedies.for_conflict_in(fault, package.name, probe_result) or remedies.for_fault(package, fault)
        fail(f"{fault.removesuffix('.')}.{remedy}" if remedy else f"{fault}{_versions(package)}")
    if probe_result.report is None:
        could_not_ask("pi did not start.")
    if package.is_fetched and any(each["given"] == package.root for each in probe_result.report["origins"]):
        fail(
            "A stock pi loads nothing from it, because it has neither a pi manifest nor an extensions, skills, prompts "
            'or themes folder. If one of its files is an extension, name that, as in path = "index.js".'
        )
    remedy = remedies.for_skipped_scripts(package)
    if lacking := _lacking(package, probe_result):
        fail(f"pi did not load the {', '.join(lacking)} from this package. {_contents(package, probe_result)}.{remedy}")
    entry = None if settings.fault else entry_of(package, entries())
    as_configured = entry is None or entry["filters"] == package.filters
    if (missing := probe_result.names("missing", package)) and "extensions" not in package.filters:
        fail(f"Its package.json or a link names {', '.join(missing)}, which does not exist.{remedy}")
    if not probe_result.loaded(package):
        if package.link and Links(host, package, settings).off:
            warn("Its links are switched off.")
        if not as_configured:
            warn("It is switched off in settings.json.")
        is_there = host.file(package.path).exists
        lack = "it has no extension, skill, prompt or theme" if is_there else "the path does not exist"
        fail(f"pi loads nothing from {package.path}: {lack}.{remedy}")
    if as_configured and (idle := _idle_filters(package, probe_result)):
        fail(f"Nothing loads for {', '.join(idle)}. {_contents(package, probe_result)}.")
    say(_contents(package, probe_result))


def check_no_tool_lost(
    remembered: Package, host: Host, probe_result: ProbeResult, settings: Settings, entries: Entries, say: Say
) -> None:
    """Compares with the lock's memory. If the package lists expect.tools, only those can make verify fail."""
    if probe_result.report is None or remembered.name in probe_result.faults():
        pytest.skip()  # pi.loaded says why
    memory, has = expected().provided[remembered.name], probe_result.names("tools", remembered)
    lost, absent = ([name for name in memory[kind] if name not in has] for kind in ("lost", "tools"))
    verdict = warn if remembered.expect.get("tools") else fail
    if lost:
        accept = advise("lock", "--accept-lost-tools")
        verdict(f"It no longer provides {_tools(lost)}. If you expected that, run `{accept}`.")
    entry = None if settings.fault else entry_of(remembered, entries())
    is_users_choice = (entry and entry["filters"] != remembered.filters) or (
        remembered.link and Links(host, remembered, settings).off
    )
    if absent and is_users_choice:
        warn(f"pi's settings switch off {_tools(absent)}.")
    if absent:
        verdict(
            f"pi did not load {_tools(absent)}, which this package provided when it was built. If you have switched "
            "that off on purpose, list the tools that you need in expect.tools."
        )
    say(f"it still provides {_tools(memory['tools'])}" if memory["tools"] else "its tools are back")


def _tools(names: list[str]) -> str:
    return f"the tool{'s' if names[1:] else ''} {', '.join(names)}"


def check_warnings(probe_result: ProbeResult, say: Say) -> None:
    """Warns of anything that pi ignores or renames while it starts."""
    if probe_result.report is None:
        could_not_ask("pi did not start.")
    found = [f"{item['file']}: {item['name'].removesuffix('.')}" for item in probe_result.report["warnings"]]
    found += [
        f"{item['file']} is listed in a package.json, but does not exist"
        for item in probe_result.report["missing_resources"]
    ]
    commands = {item["name"]: expected().owner(item["file"]) for item in probe_result.report["commands"]}
    seconds = (name.removesuffix(":2") for name in commands if name.endswith(":2"))
    found += [
        f"/{name} is registered by both {commands[f'{name}:1']} and {commands[f'{name}:2']}"
        for name in seconds
        if f"{name}:1" in commands
    ]
    if found:
        warn(f"{'; '.join(found)}.")
    say("pi warns of no package, drops no skill, prompt or theme, and renames no command")


def check_mcp(mcp: McpResult, say: Say) -> None:
    if mcp.is_too_old:
        warn("This pi has no MCP of its own, so the servers in mcp.json were not asked for their tools.")
    remembered = (expected().mcp or {}).get("remembered", {})
    faults = [f"The server {each['name']} needs a login. Run `{_login(each)}`." for each in mcp.having("needs-auth")]
    faults += [
        f"The server {each['name']} does not answer: {each['error'].removesuffix('.') or each['state']}."
        for each in mcp.servers
        if each["state"] not in ("connected", "needs-auth", "unasked")
    ]
    for each in mcp.having("connected"):
        if lost := [name for name in remembered.get(each["name"], []) if name not in each["tools"]]:
            accept = advise("lock", "--accept-lost-tools")
            faults.append(
                f"The server {each['name']} no longer provides {_tools(lost)}. If you expected that, run `{accept}`."
            )
    if faults or mcp.errors:
        errors = [f"{error.removesuffix('.')}." for error in mcp.errors]
        (fail if faults or mcp.is_pis_own else warn)(" ".join([*faults, *errors]))
    if not mcp.having("connected"):
        pytest.skip()
    say(f"these MCP servers list their tools: {', '.join(each['name'] for each in mcp.having('connected'))}")


def _login(server: dict[str, Any]) -> str:
    return f"{advise('pi')} mcp login {server['name']}"


def check_remote_mcp(mcp: McpResult) -> None:
    if names := ", ".join(each["name"] for each in mcp.having("unasked")):
        skipped(f"A remote MCP server is asked only by `{advise('verify', '--connect')}`: {names}.")
    pytest.skip()


def check_turn(in_turn: str, turn: TurnResult, say: Say) -> None:
    """`in_turn` is a package, or "pi" for everything else."""
    must_pass = expected().turn_must_pass
    if turn.probe_result.report is None and not must_pass:
        pytest.skip()  # pi.starts says why
    if messages := [fault.message.removesuffix(".") + "." for fault in turn.faults if fault.subject == in_turn]:
        package = next((each for each in expected().packages if each.name == in_turn), None)
        (fail if must_pass else warn)(
            " ".join(messages) + (remedies.for_fault(package, messages[0]) if package else "")
        )
    if not turn.is_complete and must_pass:
        could_not_ask("The turn did not finish.")
    if not turn.is_complete:
        pytest.skip()  # as the check of whatever ended the turn says
    say("two prompts went through pi" if in_turn == "pi" else "its hooks and its tools' schemas passed in a turn")


def _idle_filters(package: Package, probe_result: ProbeResult) -> list[str]:
    """Returns the filter patterns that load nothing. pi does not report a misspelled one."""
    loaded = {"extensions": "extensions", "skills": "skills", "prompts": "commands", "themes": "themes"}
    idle = []
    for kind, patterns in package.filters.items():
        files = [item["file"] for item in (probe_result.report or {})[loaded[kind]] if package.owns(item["file"])]
        files = [f"{file}/" for file in files]
        for pattern in (pattern for pattern in patterns if not pattern.startswith(("!", "-"))):
            is_literal = not set(pattern) & set("*?[{(")
            wanted = "/" + pattern.removeprefix("+").removeprefix("./").strip("/") + "/" if is_literal else ""
            if not any(wanted in file for file in files):
                idle.append(f"{pattern} in its {kind} filter")
    return idle


def _lacking(package: Package, probe_result: ProbeResult) -> list[str]:
    return [
        f"{kind.removesuffix('s')} {name}"
        for kind in EXPECTABLE
        for name in package.expect.get(kind, [])
        if not any(_matches(kind, name, found) for found in probe_result.names(kind, package))
    ]


def _matches(kind: str, name: str, found: str) -> bool:
    if kind == "extensions":
        return f"/{found}".endswith(f"/{name.removeprefix('./')}")
    return name.lstrip("/-") == found  # as users type them: /command, --flag


def _contents(package: Package, probe_result: ProbeResult) -> str:
    kinds = ("tools", "commands", "skills", "themes", "flags")
    found = [f"{kind} {', '.join(names)}" for kind in kinds if (names := probe_result.names(kind, package))]
    if not found and (files := probe_result.names("extensions", package)):
        found = [f"extensions {', '.join(files)}"]
    return f"It provides {'; '.join(found) or 'nothing'}"


def _versions(package: Package) -> str:
    wants = ", ".join(f"{peer} {wanted}" for peer, wanted in package.peers.items())
    subject = f"{package.name} {package.version}" if package.version else package.name
    return f" ({subject}{f' asks for {wants}' if wants else ''}; this is pi {expected().pi_version})"
