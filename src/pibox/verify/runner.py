"""What the checks found."""

import json
import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import IO, Any

from pibox.core import advice, process, resources
from pibox.core.errors import PiboxError, StepFailed, Unreachable
from pibox.core.files import scratch_folder
from pibox.project.approved import ApprovedProject
from pibox.project.config import catalog
from pibox.project.config.entries import Folder, Git
from pibox.project.lock.file import Lock, Pin
from pibox.verify.probe import SUPPORTED_PI, Probe, Subject, TurnPlan, probe_timeout, probing

log = logging.getLogger(__name__)

Fingerprint = tuple[str, int, str]  # how a secret begins, its length, and its SHA-256
LAYERS = ("settings", "system", "tools", "services", "git", "ssh", "seal", "places", "links", "pi", "files", "config")
# These run nothing of the agent's: no extension, no shell profile and none of the [[checks]].
WITHOUT_PI = ("check_system.py::check_access", "check_seal.py")
LOGIN = re.compile(r'(?<=://)(?!git@)[^/\s"\\@]+@')  # a login in a URL of the user's packages[]
# As in cli/main.py, it spends no time on garbage while it imports and exits.
PYTEST = "import gc; gc.set_threshold(100_000); import pytest; done = pytest.console_main(); gc.freeze(); exit(done)"
TIME_LIMIT = 3600
PROBE_HINT = "Correct or remove that package in pibox.toml, or choose another version of the package or of pi."
COPY_TIME_LIMIT = 900


@dataclass(frozen=True)
class VerifyReport:
    checks: list[dict[str, str]]
    packages: list[dict[str, Any]]
    tools: list[str] | None  # every tool that pi has, or None if pi did not start
    found: list[dict[str, Any]]  # packages and extensions that are not in the config
    turn_faults: list[dict[str, str]] = field(default_factory=list)  # see Fault in checks/turn_result.py
    costs: dict[str, Any] | None = None  # see checks/costs.py. None unless a turn got as far as its second prompt
    mcp_servers: list[dict[str, Any]] = field(default_factory=list)  # see checks/ask_mcp.py

    @property
    def every_tool(self) -> list[str] | None:
        return None if self.tools is None else [*self.tools, *names_of_tools(self.mcp_servers)]

    def with_turn(self, turn: "VerifyReport") -> "VerifyReport":
        """Adds the checks of a turn, which has called the tools that these checks had to skip."""
        kept = [check for check in self.checks if (check["id"], check["status"]) != ("config.custom", "skip")]
        return replace(self, checks=[*kept, *turn.checks], turn_faults=turn.turn_faults, costs=turn.costs)

    def warn_of_turn(self) -> None:
        faults = [check for check in self.having("warn") if check["id"] == "pi.turn"]
        for check in faults:
            log.warning("%s has a fault in a test turn: %s", check["subject"], check["message"])
        if faults:
            log.warning("That turn had no API key and no network. A hook that needs them may still work in the box.")

    def having(self, status: str) -> list[dict[str, str]]:
        return [check for check in self.checks if check["status"] == status]

    def failures(self) -> list[str]:
        """Returns the reasons not to use an image: the failed checks, or else those that could not be run."""
        subjects: dict[str, list[str]] = {}
        for check in self.having("fail") or self.having("unknown"):
            subjects.setdefault(check["message"], []).append(check["subject"])
        return [f"{', '.join(dict.fromkeys(names))}: {message}" for message, names in subjects.items()]

    def require(self, code: str, heading: str, hint: str) -> None:
        if lines := self.failures():
            raise StepFailed(code, "\n  ".join([heading, *lines]), hint, detail="\n  ".join(lines), checks=self.checks)

    def failure(self) -> PiboxError | None:
        for status, kind, code, words in (
            ("fail", StepFailed, "verify-failed", "Failed"),
            ("unknown", Unreachable, "verify-unknown", "Could not be checked"),
        ):
            if found := self.having(status):
                subjects = ", ".join(dict.fromkeys(map(_what_failed, found)))
                return kind(
                    code, f"{words}: {subjects}.", "Each check above says what it found. Verify changed nothing."
                )
        return None


def _what_failed(check: dict[str, str]) -> str:
    return "an MCP server" if check["id"] == "pi.mcp" else check["subject"]


def names_of_tools(mcp_servers: Iterable[dict[str, Any]]) -> list[str]:
    """Returns them as pi names them."""
    return [re.sub(r"\W", "_", f"mcp__{each['name']}__{tool}") for each in mcp_servers for tool in each["tools"]]


@dataclass(frozen=True)
class SshWanted:
    configs: Sequence[str] = ()  # the host's files whose aliases the box must know
    agent: bool = False
    host_access: bool = False
    connect: bool = False
    host_obstacle: str | None = None  # what the host itself sees wrong with its sshd


@dataclass(frozen=True)
class HostFacts:
    """What the checks cannot find out from inside the box. checks/expected.py describes each field."""

    outdated_pins: Sequence[str] = ()
    stale: bool = False
    differences: Sequence[str] = ()
    reaches_too_much: bool = False
    mounted: Sequence[str] = ()
    unapproved: Sequence[str] = ()
    unfinished: Sequence[str] = ()
    ssh: SshWanted = field(default_factory=SshWanted)
    uncreated: Sequence[str] = ()
    provided: dict[str, dict[str, Any]] = field(default_factory=dict)
    services: Sequence[dict[str, Any]] = ()
    git: dict[str, Any] = field(default_factory=dict)
    port_obstacles: Sequence[str] | None = None
    port_doubt: str | None = None
    is_named_box: bool = False
    hidden: Sequence[str] = ()
    not_there: Sequence[str] = ()
    seal: dict[str, Any] | None = None
    mcp: dict[str, Any] | None = None
    # These two are never written to a file.
    keys: dict[str, Fingerprint] = field(default_factory=dict, repr=False)
    keys_for_mcp: dict[str, str] = field(default_factory=dict, repr=False)


def verify(
    subject: Subject,
    project: ApprovedProject,
    lock: Lock | None,
    outside: HostFacts | None = None,
    *,
    custom: bool = True,
    layers: Sequence[str] = LAYERS,
    probe: Probe | None = None,
    turn: TurnPlan | None = None,
) -> VerifyReport:
    """Runs the checks. Without `custom`, it leaves out those that need the user's workspace or settings.

    `probe` is one that the caller has already started on this subject.
    """
    outside = outside or HostFacts()
    with (
        _answer_of_pi(subject, probe, outside, turn, _wanted_tools(project, lock, subject.opt)) as answer,
        scratch_folder("verify") as folder,
    ):
        results, expected_file = Path(folder, "results.json"), Path(folder, "expected.json")
        content = expectations(subject, project, lock, outside, custom=custom, turn=turn)
        expected_file.write_text(json.dumps({**content, "results_file": str(results)}))
        done = _pytest(
            expected_file, WITHOUT_PI if outside.reaches_too_much else map(_file_of, layers), outside, answer
        )
        found = (
            json.loads(LOGIN.sub("***@", results.read_text())) if results.exists() and done.status in (0, 1) else None
        )
    if not found or not found["checks"]:
        output = (done.stdout + done.stderr).decode("utf-8", "replace").strip()[-1500:]
        raise Unreachable("verify-unknown", f"The checks could not be run: {output}", "Reinstall pibox.")
    verify_report = VerifyReport(**found)
    if verify_report.having("unknown"):
        subject.exec.machine.require()
    return verify_report


@contextmanager
def _answer_of_pi(
    subject: Subject, probe: Probe | None, outside: HostFacts, turn: TurnPlan | None, wanted: dict[str, list[str]]
) -> Iterator[IO[bytes]]:
    if outside.reaches_too_much:
        with open(os.devnull, "rb") as nothing:
            yield nothing
        return
    with nullcontext(probe) if probe else probing(subject, turn) as started:
        yield started.output(wanted)


def _wanted_tools(project: ApprovedProject, lock: Lock | None, opt: str) -> dict[str, list[str]]:
    known = {name: each.tools for name, each in (lock.provided if lock else {}).items()}
    packages = project.config.packages.items()
    return {project.root_of(name, opt): [*each.expect.tools, *known.get(name, ())] for name, each in packages}


def _file_of(layer: str) -> str:
    return "check_pi.py::check_turn" if layer == "turn" else f"check_{layer}.py"


def expectations(
    subject: Subject,
    project: ApprovedProject,
    lock: Lock | None,
    outside: HostFacts,
    *,
    custom: bool,
    turn: TurnPlan | None = None,
) -> dict[str, Any]:
    """Returns what the checks are told. checks/expected.py describes each field."""
    pins = lock.pins if lock else {}
    names = [name for name, package in project.config.packages.items() if custom or not package.dev]
    return {
        **{name: value for name, value in subject._asdict().items() if name != "exec"},
        **{name: value for name, value in asdict(outside).items() if not name.startswith("keys")},
        "command_prefix": subject.exec.local_argv(with_input=True),
        "pi_version": lock.pi.version if lock else None,
        "packages": [_package(project, name, pins.get(name), subject.opt) for name in names],
        "tools": [
            {"name": name, "builds": [list(build.packages) for build in pin.platforms.values()]}
            for name, pin in (lock.tools if lock else {}).items()
            if name in project.config.tools
        ],
        "browsers": ["chromium"] if project.config.image.has_browser and not subject.native else [],
        "catalog": [entry.for_checks for entry in catalog.entries().values() if custom],
        "checks": list(turn.calls) if turn else [check.model_dump() for check in project.config.checks if custom],
        "prompts": [step["prompt"] for step in turn.steps] if turn else [],
        "turn_must_pass": bool(turn and turn.must_pass),
        "supported_pi": SUPPORTED_PI,
        "probe_timeout": probe_timeout(),
        "target_flags": advice.selected().flags(),
    }


def _package(project: ApprovedProject, name: str, pin: Pin | None, opt: str) -> dict[str, Any]:
    package = project.config.packages[name]
    origin = package.origin
    return {
        "pin": pin and pin.fingerprint,
        "version": pin and pin.version,
        "npm_name": pin and pin.name,
        "peers": pin.peers if pin else {},
        "name": name,
        "root": project.root_of(name, opt),
        "path": package.entry(project.root_of(name, opt)),
        "register": package.register_,
        "programs": package.programs,
        "writable": package.writable,
        "dev": package.dev,
        "is_fetched": not isinstance(origin, Folder),
        "skipped_scripts": pin.with_install_scripts(name) if pin and not package.scripts else [],
        "filters": package.filters,
        "link": package.link,
        "expect": package.expect.model_dump(),
        "repository": origin.repository if isinstance(origin, Git) else None,
    }


def _pytest(expected_file: Path, checks: Iterable[str], outside: HostFacts, probe: IO[bytes]) -> process.Done:
    """Runs pytest in a temporary folder, so that it finds no conftest.py, plugin or module of the workspace."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment |= {"PIBOX_EXPECTED": str(expected_file), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    environment |= {"PIBOX_SEALED_KEYS": json.dumps(outside.keys), "PIBOX_KEYS": json.dumps(outside.keys_for_mcp)}
    options = ["-c", str(resources.CHECKS / "pytest.ini"), f"--confcutdir={resources.CHECKS}"]
    files = [str(resources.CHECKS / name) for name in checks]
    command = [sys.executable, "-P", "-c", PYTEST, *options, *files]
    try:
        return process.run(
            command, stdin=probe, cwd=expected_file.parent, env=environment, timeout=TIME_LIMIT, check=False
        )
    except process.TimedOut:
        raise Unreachable("verify-unknown", f"The checks did not finish in {TIME_LIMIT} s.") from None


def tool_checks(project: ApprovedProject) -> list[dict[str, object]]:
    return [check.model_dump() for check in project.config.checks if check.tool]


def run_turn(throwaway: Subject, project: ApprovedProject, lock: Lock | None, plan: TurnPlan) -> VerifyReport:
    """Hooks and tools may write to the folder that pi works in, so pi gets a copy of that too."""
    script = (resources.CHECKS / "copy_workspace.py").read_text("utf-8")
    command = [throwaway.python, "-IS", "-c", script, str(project.workspace.folder), "all" if plan.calls else "pi"]
    done = throwaway.exec.run(*command, timeout=COPY_TIME_LIMIT, check=False)
    if done.status:
        hint = "For a [[checks]] entry with a tool, the whole workspace is copied. A check with `run` needs no copy."
        raise StepFailed("turn", f"The workspace could not be copied: {done.stderr_tail}", hint if plan.calls else "")
    in_the_copy = throwaway.exec.within("sh", "-c", 'cd "$0" && exec "$@"', json.loads(done.stdout))
    return verify(throwaway._replace(exec=in_the_copy), project, lock, layers=("turn", "config"), turn=plan)
