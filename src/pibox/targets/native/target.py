"""A native install as a target. Each build is a generation, and a link names the one that is in use."""

import hashlib
import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any
from urllib.parse import quote

from pibox.core import effects
from pibox.core.advice import advise
from pibox.core.content import Content
from pibox.core.effects import Effect
from pibox.core.errors import NotRunning, PiboxError, StepFailed
from pibox.core.mutex import flock
from pibox.core.operation import Operation
from pibox.core.paths import state_folder
from pibox.project import certificates
from pibox.project.approved import ApprovedProject
from pibox.project.lock import tools
from pibox.project.lock.file import Lock
from pibox.project.lock.npmrc import Npmrc, read_npmrc
from pibox.project.lock.pair import current_lock
from pibox.project.lock.update import PinRequest, locked_packages, outdated, source_archive, vendor_failure
from pibox.project.manifest import manifest
from pibox.project.pinning import LockOptions, Pinning, pin_with, starting_pair
from pibox.project.workspace import Workspace
from pibox.system import conda
from pibox.system.exec import Exec
from pibox.system.machine.ssh import Remote
from pibox.system.machine.uploads import disk_full
from pibox.targets.diagnosis import Finding, disk_space, examined, not_examined
from pibox.targets.native import install
from pibox.targets.native.install import NativeInstall, code_archive, equip
from pibox.targets.native.instance import ActiveInstall, install_status, is_ignored
from pibox.targets.protocol import Build, Report, Status
from pibox.verify.probe import Probe, Subject, TurnPlan
from pibox.verify.runner import PROBE_HINT, HostFacts, VerifyReport, verify

log = logging.getLogger(__name__)

SWITCHED = Effect("the box", "The new install is in use.")


class NativeTarget:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self._unchanged: dict[str, Any] | None = None  # the install's answer, if `build` found it up to date

    @cached_property
    def install(self) -> NativeInstall:
        return NativeInstall(self.workspace)

    @contextmanager
    def mutex(self) -> Iterator[list[Operation[Any]]]:
        """All of a user's workspaces share one install. The install itself finishes a switch that was killed."""
        there = self.workspace.machine
        name = quote(there.master.destination, safe="") if isinstance(there, Remote) else ""
        with flock(state_folder() / "native" / f"{name[:200]}.lock", f"the native install on {there.label}"):
            yield []

    def prepare(self, project: ApprovedProject, *, dry_run: bool = False) -> None:
        """Approval has refused what a native install cannot do."""

    def resolve(self, project: ApprovedProject, options: LockOptions) -> Pinning:
        def with_its_npm(requests: dict[str, PinRequest]) -> dict[str, Any]:
            install.equip(self.install, self.install.ask("look", wanted=None, apply=False))
            return resolve(self.install, project, requests)

        if project.config.tools:
            install.require_platform_for_tools(self.install)
            options = options._replace(platform=self.install.platform)
        pair = starting_pair(project, options)
        base = pair.base if pair.base and pair.base.image == project.base else None
        return pin_with(with_its_npm, project, pair, base, options)

    def build(self, pinning: Pinning) -> Build:
        install, desired = self.install, DesiredState(self.install, pinning.project, pinning.new)
        # An install that is up to date is converged by this same request, which saves an idle `up` a round trip.
        seen = install.ask("look", wanted=desired.described, apply=True)
        if seen["is_current"]:
            self._unchanged = seen
            return Build(seen["generation"])
        equip(install, seen)
        if seen["lacks_tools"]:
            log.info("Installing the tools %s", ", ".join(seen["lacks_tools"]))
            desired.install_tools()
        if seen["lacks_packages"]:
            log.info("Installing %s", ", ".join(seen["lacks_packages"]))
        answer = desired.prepare(seen["lacks_packages"])
        for name, failure in answer["packages"].items():
            code, message = failure["error"]["code"], failure["error"]["message"]
            if code == "ENOSPC" or "No space left" in message or "ENOSPC" in message:
                raise disk_full(install.machine, f"{install.root} has no room for {name}.")
            raise vendor_failure(name, code, message, native=True)
        log.info("Asking pi what it loads")
        build = Build(answer["generation"])
        try:
            verify_report = self.probe(build, pinning.project, pinning.new, user_files=False, custom=False)
            verify_report.require("probe-failed", "The new install failed its checks, so it is not used.", PROBE_HINT)
        except StepFailed:
            self.discard(build)
            raise
        return build._replace(verify_report=verify_report)

    def without_a_build(self, pinning: Pinning) -> Build | None:
        return None

    def probe(
        self, build: Build, project: ApprovedProject, lock: Lock | None, *, user_files: bool, custom: bool
    ) -> VerifyReport:
        trial = self.install.ask("trial", generation=build.id, with_users_files=user_files)
        if trial["problems"] and not user_files:
            raise StepFailed("probe-failed", "\n".join(trial["problems"]), PROBE_HINT)
        workdir = str(self.workspace.folder) if user_files else trial["home"]
        subject = self.install.subject(trial["generation"], trial["home"], trial["agent"], workdir)
        verify_report = verify(subject, project, lock, custom=custom, turn=None if user_files else TurnPlan())
        verify_report.warn_of_turn()
        return verify_report

    @contextmanager
    def throwaway(self, build: Build, project: ApprovedProject) -> Iterator[Subject]:
        with self.mutex():  # another command would clear the temporary home away
            try:
                trial = self.install.ask("trial", generation=build.id, with_users_files=True)
                yield self.install.subject(trial["generation"], trial["home"], trial["agent"], trial["home"])
            finally:
                with suppress(PiboxError):
                    self.install.ask("end_trials")

    def activate(self, build: Build, project: ApprovedProject, *, force: bool = False) -> ActiveInstall:
        if self._unchanged and self._unchanged["generation"] == build.id:
            return ActiveInstall(self.install, project, self._unchanged)
        try:
            seen = self.install.ask("switch", to=build.id, workspace=str(self.workspace.root))
        except KeyboardInterrupt:
            self.discard(build)  # which waits for a switch that has begun, and finishes it
            if self.build_in_use() == build.id:
                effects.report(SWITCHED)
            raise
        effects.report(SWITCHED)
        if other := seen["taken_from"]:
            note = f"This replaces the install from {other}, because one pi folder can have only one install."
            seen["report"]["notes"].append(note)
        return ActiveInstall(self.install, project, seen)

    def switch(self, build: Build, project: ApprovedProject) -> ActiveInstall:
        return self.activate(build, project)

    def extend(self, before: ApprovedProject, old: Lock | None, after: ApprovedProject, new: Lock) -> bool:
        return False

    def keep(self, build: Build, project: ApprovedProject, lock: Lock) -> None:
        """The store keeps the installed packages for any later generation."""

    def discard(self, build: Build) -> None:
        with suppress(PiboxError):
            self.install.ask("discard")

    def remove(self, *, dry_run: bool) -> Report | None:
        answer = self.install.ask("uninstall", leave_no_trace=True, dry_run=dry_run)["report"]
        report = Report(**answer) if answer else None
        if not dry_run and not (report and report.problems):
            self.install.uploads.clear()
        return report

    def _outdated(self, project: ApprovedProject) -> list[str]:
        return outdated(project, current_lock(project), self.install.platform or "no platform")

    def _look(self, project: ApprovedProject) -> dict[str, Any]:
        lock = current_lock(project)
        desired = DesiredState(self.install, project, lock).described if lock and not self._outdated(project) else None
        return self.install.ask("look", leave_no_trace=True, wanted=desired, apply=False)

    def current(self, project: ApprovedProject) -> tuple[Build | None, bool]:
        seen = self._look(project)
        return Build(seen["generation"]) if seen["generation"] else None, seen["is_current"]

    def build_in_use(self) -> str | None:
        return self.install.ask("look", leave_no_trace=True, wanted=None, apply=False)["generation"] or None

    def has_revoked_access(self, project: ApprovedProject) -> bool:
        return False

    def unfinished(self, project: ApprovedProject) -> list[Operation[Any]]:
        return []

    def status(self, project: ApprovedProject, *, plan: bool = False) -> Status:
        seen = self._look(project)
        now = install_status(self.install, project, seen, stale=bool(seen["generation"] and not seen["is_current"]))
        if not plan or seen["is_current"]:
            return now
        install.require_obtainable(self.install, seen["lacks_programs"])
        lock = current_lock(project)
        steps = [f"fetch {install.NAMES[name]}" for name in seen["lacks_programs"]]
        missing: Sequence[str] = [*locked_packages(project), *project.config.tools]
        if seen["generation"]:
            missing = self._outdated(project) or [*seen["lacks_packages"], *seen["lacks_tools"]]
        if missing:
            steps.append(f"install {', '.join(missing)}")
        planned = manifest(project, lock, self.install.root)[0].to_json()
        report = Report(**self.install.ask("foresee", leave_no_trace=True, manifest=planned))
        return now._replace(report=report, steps=[*steps, "check the new install, and switch to it"])

    def running(self) -> ActiveInstall:
        if not self.install.machine.real_path(self.install.launcher):
            raise self._not_installed()
        return ActiveInstall(self.install)

    def _not_installed(self) -> NotRunning:
        return NotRunning(
            "not-installed", f"There is no native install in {self.install.root}.", f"Run: {advise('up')}"
        )

    def verify(self, project: ApprovedProject, known: HostFacts, *, connect: bool, probe: Probe | None) -> VerifyReport:
        project.require_native()
        seen, lock = self._look(project), current_lock(project)
        if not seen["generation"]:
            raise self._not_installed()
        outside = replace(known, outdated_pins=self._outdated(project), stale=not seen["is_current"])
        return verify(ActiveInstall(self.install).subject(), project, lock, outside, probe=probe)

    def home(self, project: ApprovedProject, *, may_build: bool = False) -> AbstractContextManager[Exec]:
        return self.install.entered(leave_no_trace=True)

    def python(self) -> Exec:
        return Exec(self.install.machine).within(self.install.python)

    def ignores(self, key: str) -> bool:
        return is_ignored(key)

    def diagnose(self, project: ApprovedProject | None) -> list[Finding]:
        disk = examined("disk", lambda: [disk_space(self.install.facts.free)])
        return disk + (examined("node", self._node) if project else not_examined("node"))

    def _node(self) -> Iterator[Finding]:
        seen = self.install.ask("look", leave_no_trace=True, wanted=None, apply=False)
        install.require_obtainable(self.install, seen["lacks_programs"])
        if "node" in seen["lacks_programs"]:
            yield Finding(
                "node", "skip", "There is no Node that is new enough for pi.", f"`{advise('setup')}` downloads one."
            )
        else:
            yield Finding("node", "pass", f"Node {seen['node']['version']}" if seen["node"] else "Node is new enough")


class DesiredState:
    def __init__(self, install: NativeInstall, project: ApprovedProject, lock: Lock) -> None:
        self.install, self.project, self.lock = install, project, lock
        self.wanted, self.files = manifest(project, lock, install.root)
        self.manifest = self.wanted.to_json()

    @property
    def _keeper_code(self) -> bytes:
        """The install gets its own copy, so that a pi takes checkpoints however it is started."""
        return code_archive() if self.project.config.box.snapshots else b""

    @cached_property
    def described(self) -> dict[str, Any]:
        config = self.project.config
        scripted = {name for name, package in config.packages.items() if package.scripts}
        pins = self.lock.pins.items()
        packages = {
            name: {"pin": pin.installable().decode(), "scripts": name in scripted, "fit": self.wanted.fit(name)}
            for name, pin in pins
        }
        # `expect` is included, so that a change to it is probed before it is used.
        expected = config.expectations
        decisive = json.dumps([self.manifest, config.box.env, expected]).encode() + certificates.bundle(self.project)
        digest = hashlib.sha256(decisive + self._keeper_code).hexdigest()
        described = {"digest": digest, "manifest": self.manifest, "packages": packages, "variables": config.box.env}
        return described | {"tools": tools.installable(self.lock, str(self.install.platform))}

    def install_tools(self) -> None:
        """Installs the missing tools into the store."""
        install, archive = self.install, conda.installer(str(self.install.platform))
        access = _send(install, self.project, Npmrc("", ""), [archive])
        source = {
            "channel": conda.channel(),
            "installer": install.uploads.path(archive),
            "certificates": access["certificates"],
        }
        if failed := install.ask("add_tools", tools=self.described["tools"], source=source)["failed"]:
            if "No space left" in failed["message"]:
                raise disk_full(install.machine, f"{install.root} has no room for {failed['tool']}.")
            raise tools.install_failure(failed["tool"], failed["code"], failed["message"], native=True)

    def prepare(self, lacking: list[str]) -> dict[str, Any]:
        """Uploads the `lacking` packages, and prepares a generation. The answer's `packages` are those that failed."""
        uploads, npmrc = self.install.uploads, read_npmrc(self.project.workspace)
        archives = {name: source_archive(self.project, name, self.lock.pins[name]) for name in lacking}
        sources = {name: archive for name, archive in archives.items() if archive}
        code = [self._keeper_code] if self._keeper_code else []
        access = _send(self.install, self.project, npmrc, [*sources.values(), *self.files.values(), *code])
        packages = {
            name: {**package, "source": uploads.path(sources[name]) if name in sources else None}
            for name, package in self.described["packages"].items()
        }
        files = {digest: uploads.path(content) for digest, content in self.files.items()}
        keeper = {"code": uploads.path(code[0]), "data": f"{self.install.facts.data}/pibox"} if code else None
        wanted = {**self.described, "packages": packages, "keeper": keeper}
        answer = self.install.ask("prepare", wanted=wanted, files=files, access=access)
        npmrc.redact_errors(answer["packages"])
        return answer


def resolve(install: NativeInstall, project: ApprovedProject, requests: dict[str, PinRequest]) -> dict[str, Any]:
    npmrc = read_npmrc(project.workspace)
    archives = {name: request.archive for name, request in requests.items() if request.archive}
    answer = install.ask(
        "resolve",
        requests={name: request.listed for name, request in requests.items()},
        sources={name: install.uploads.path(archive) for name, archive in archives.items()},
        access=_send(install, project, npmrc, list(archives.values())),
    )
    answers = npmrc.redact_errors(answer["packages"])
    return {name: each | {"native": True} if "error" in each else each for name, each in answers.items()}


def _send(
    install: NativeInstall, project: ApprovedProject, npmrc: Npmrc, contents: Sequence[Content]
) -> dict[str, str]:
    """Uploads the contents and the certificates. Returns what npm needs to reach its registry."""
    authorities = certificates.bundle(project)
    install.uploads.send([*contents, authorities] if authorities else contents)
    return {
        "npmrc": npmrc.public + npmrc.secret,
        "certificates": install.uploads.path(authorities) if authorities else "",
    }
