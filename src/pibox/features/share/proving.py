"""`build --pi`: proves the project's packages on several versions of pi. It writes no lock."""

import json
import logging
import os
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import nodesemver
from rich.text import Text

from pibox.command.mutex import machine_box_mutex
from pibox.core.errors import BadInput, StepFailed
from pibox.features.verify.output import COLOURS
from pibox.features.verify.own_setup import turn_with
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import Npm, name_for
from pibox.project.config.layer import merged
from pibox.project.config.schema import Config, Package
from pibox.project.lock.file import Lock
from pibox.project.lock.update import PI, repin
from pibox.project.pinning import LockOptions, Pinning
from pibox.project.workspace import Workspace
from pibox.system.console import Result, printable
from pibox.system.tables import rendered, text_table
from pibox.targets.protocol import MachineTarget
from pibox.verify.probe import SUPPORTED_PI, TurnPlan
from pibox.verify.runner import tool_checks

log = logging.getLogger(__name__)
VERSION_LIMIT = 20
OF_THE_PROJECT = ("pi", "tools", "packages", "settings", "files", "checks")  # the rest says how this machine builds
Check = dict[str, str]


class Proof(NamedTuple):
    pi: str
    checks: list[Check]
    tools: dict[str, list[str]]  # of each package that has loaded

    @property
    def ok(self) -> bool:
        return not any(check["status"] in ("fail", "unknown") for check in self.checks)


def require_valid(versions: list[str]) -> None:
    if odd := [each for each in versions if not re.fullmatch(r"latest|oldest|\d+(\.\d+(\.\d+(-[\w.]+)?)?)?", each)]:
        raise BadInput("usage", f"--pi takes latest, oldest or a version such as {SUPPORTED_PI[1]}, and not {odd[0]}.")
    if len(versions) > VERSION_LIMIT:
        raise BadInput("usage", f"--pi can be given up to {VERSION_LIMIT} times.")


def prove(workspace: Workspace, ask: trust.Ask, versions: list[str]) -> list[Proof]:
    with machine_box_mutex(workspace) as (target, _):
        project = _without_the_users_own(trust.approved_project(workspace, ask))
        pinning = target.resolve(project, LockOptions())
        asked = dict.fromkeys(_oldest(pinning.new) if each == "oldest" else each for each in versions)
        pinnings = {each.new.pi.version: each for each in (_with_pi(pinning, version) for version in asked)}
        proofs = [_proof(target, each) for each in pinnings.values()]
    return [_with_lost_tools(each, proofs, pinning) for each in proofs]


def _without_the_users_own(ours: ApprovedProject) -> ApprovedProject:
    """A package in development is installed, as its users would get it. The home volume is one that does not exist."""
    own = Config.model_validate(merged(layer.content for layer in ours.layers if layer.name != "personal"))
    packages = {name: each.model_copy(update={"dev": False}) for name, each in own.packages.items()}
    own = own.model_copy(update={"packages": packages or _package_in(ours.workspace)})
    config = ours.config.model_copy(update={name: getattr(own, name) for name in OF_THE_PROJECT})
    config = config.model_copy(update={"pi": own.pi.model_copy(update={"accelerate": False})})
    return replace(ours, config=config).building.on_volume(f"pibox-unused-{os.urandom(8).hex()}")


def _package_in(workspace: Workspace) -> dict[str, Package]:
    manifest: dict[str, Any] = {}
    with suppress(OSError, ValueError, TypeError):  # vendoring says what is wrong with it
        manifest = dict(json.loads((workspace.root / "package.json").read_bytes()))
    folders = (workspace.root / name for name in ("extensions", "skills", "prompts", "themes"))
    if "pi" not in manifest and not any(map(os.path.isdir, folders)):
        message = f"{workspace.root} is no pi package, and has no pibox.toml that lists one."
        hint = 'A package has a package.json with a "pi" key, or an extensions, skills, prompts or themes folder.'
        raise BadInput("usage", message, hint)
    return {name_for(Npm(str(manifest.get("name") or workspace.root.name), ""), None): Package(source="./")}


def _oldest(lock: Lock) -> str:
    """Returns the oldest pi that pibox supports, and that each package's peerDependencies allow."""
    ranges = [pin.peers[PI] for pin in lock.packages.values() if PI in pin.peers]
    named = (f"{a}.{b or 0}.{c or 0}" for a, b, c in re.findall(r"(\d+)(?:\.(\d+))?(?:\.(\d+))?", " ".join(ranges)))
    for version in sorted([SUPPORTED_PI[0], *named], key=lambda each: [*map(int, each.split("."))]):
        if all(nodesemver.satisfies(version, each, loose=True) for each in (f">={SUPPORTED_PI[0]}", *ranges)):
            return version
    message = f"pibox cannot tell the oldest pi from {' and '.join(ranges)}. It supports pi from {SUPPORTED_PI[0]} on."
    raise BadInput("usage", message, "Name a version in place of oldest.")


def _with_pi(pinning: Pinning, version: str) -> Pinning:
    """The packages keep their pins, so each is installed only once."""
    config = pinning.project.config
    pi = config.pi.model_copy(update={"version": version})
    project = replace(pinning.project, config=config.model_copy(update={"pi": pi}))
    is_locked = version == pinning.new.pi.version
    try:
        pins = repin(project, ["pi"], {"pi": pinning.new.pi} if is_locked else {}, pinning.resolve)
    except StepFailed as error:
        error.hint = f"Check --pi {version}." if "no such package or version" in error.message else error.hint
        raise
    return replace(pinning, project=project, new=pinning.new.model_copy(update=pins))


def _proof(target: MachineTarget, pinning: Pinning) -> Proof:
    project, lock, version = pinning.project, pinning.new, str(pinning.new.pi.version)
    log.info("Proving the packages on pi %s", version)
    try:
        build = target.build(pinning)
    except StepFailed as error:
        if not isinstance(checks := error.fields.get("checks"), list):
            raise
        return Proof(version, checks, {})
    try:
        has_own = any(not check.tool for check in project.config.checks)
        loaded = None if has_own else build.verify_report
        loaded = loaded or target.probe(build, project, lock, user_files=has_own, custom=has_own)
        turn = turn_with(build, target, project, lock, TurnPlan(tool_checks(project), must_pass=True))
    finally:
        if build.verify_report:  # its layers stay in the builder's cache
            target.discard(build)
    loaded = replace(loaded, checks=[check for check in loaded.checks if check["id"] != "pi.turn"])
    return Proof(version, loaded.with_turn(turn).checks, {each["name"]: each["tools"] for each in turn.packages})


def _with_lost_tools(proof: Proof, proofs: list[Proof], pinning: Pinning) -> Proof:
    """A package can load on one pi without an error, and register less than on another."""
    checks = [*proof.checks]
    for name, tools in proof.tools.items():
        known = pinning.new.provided[name].tools if name in pinning.new.provided else []
        if lost := sorted({*known, *(tool for each in proofs for tool in each.tools.get(name, ()))} - {*tools}):
            message = f"It lacks {', '.join(lost)} on this pi. If it is meant to, list the others in expect.tools."
            status = "warn" if pinning.project.config.packages[name].expect.tools else "fail"
            checks.append({"id": "pi.no_tool_lost", "subject": name, "status": status, "message": message})
    return proof._replace(checks=checks)


def proofs_result(proofs: list[Proof]) -> Result:
    def cell(proof: Proof, is_meant: str) -> Text:
        found = [each["status"] for each in proof.checks if re.fullmatch(is_meant, each["id"])]
        status = next((each for each in ("fail", "unknown", "warn", "pass") if each in found), "")
        return Text(status or "-", COLOURS.get(status, ""))

    columns = {"Loads": r"(?!pi\.turn|config\.).*", "Turn": r"pi\.turn", "Your checks": r"config\.custom"}
    rows = (
        (
            each.pi,
            *(cell(each, ids) for ids in columns.values()),
            sum(map(len, each.tools.values())) if each.tools else "-",
        )
        for each in proofs
    )
    lines = [
        printable(f"{check['status'].upper()} on pi {each.pi}, {check['subject']} ({check['id']}): {check['message']}")
        for each in proofs
        for has_failed in [any(check["status"] == "fail" for check in each.checks)]
        for check in each.checks
        if check["status"] in ("fail", "warn") or (check["status"] == "unknown" and not has_failed)
    ]
    text = "\n\n".join(filter(None, [rendered(text_table(("pi", *columns, "Tools"), rows)), "\n".join(lines)]))
    failed = ", ".join(each.pi for each in proofs if not each.ok)
    fields = {"versions": [{"pi": each.pi, "ok": each.ok, "checks": each.checks} for each in proofs]}
    return Result(text, fields, StepFailed("verify-failed", f"Failed on pi {failed}.") if failed else None)
