"""What pi said to the probe, sorted by package."""

from __future__ import annotations

import json
import posixpath
import shlex
import signal
from typing import IO, Any

from testinfra.host import Host

from .expected import Expected, Package
from .verdicts import could_not_ask

EVIDENCE = ("extensions", "commands", "skills", "themes")
ANSWER_LIMIT = 32 * 2**20


def read_answer(stream: IO[bytes]) -> str:
    answer = stream.read(ANSWER_LIMIT + 1)
    if len(answer) > ANSWER_LIMIT:
        could_not_ask(f"The probe's answer is over the limit of {ANSWER_LIMIT // 2**20} MiB.")
    return answer.decode("utf-8", "replace")


def _as_registered(probe_result: str, host: Host, expected: Expected) -> str:
    """Turns the probe's real paths into the registered ones. A native install reaches each package through links."""
    roots = [package.root for package in expected.packages]
    script = "import json, os, sys; print(json.dumps([os.path.realpath(path) for path in sys.argv[1:]]))"
    reals = json.loads(host.check_output(shlex.join([expected.python, "-IS", "-c", script, *roots])))
    for real, root in zip(reals, roots, strict=True):
        for ending in '/"':
            probe_result = probe_result.replace(json.dumps(real)[1:-1] + ending, json.dumps(root)[1:-1] + ending)
    return probe_result


class ProbeResult:
    def __init__(self, output: str, host: Host, expected: Expected) -> None:
        """`output` is what ask_pi.py printed, with any warnings of the engine or of ssh around it."""
        answer = next((line for line in output.splitlines() if line.startswith('{"status": ')), None)
        if answer is None or not answer.endswith("]}"):
            could_not_ask(f"The probe gave no answer: {output.strip()[-300:]}")
        probe_result = json.loads(_as_registered(answer, host, expected) if expected.native else answer)
        self.expected = expected
        self.status: int | None = probe_result["status"]
        self.exceeded: dict[str, int] = probe_result.get("exceeded", {})  # the limit at which pi was ended
        self.output: str = probe_result["output"].strip()
        self.events: list[dict[str, Any]] = probe_result["events"]
        self.report: dict[str, list[dict[str, str]]] | None = next(iter(self._all("report")), None)
        for later in self._all("later"):
            self._add_tools(later)
        if causes := self._all("unsupported"):
            oldest, newest = expected.supported_pi
            could_not_ask(
                f"pi {expected.pi_version or 'of this version'} has changed a part that pibox's probe reads "
                f"({causes[0][:200]}). This pibox supports pi {oldest} to {newest}. "
                "Upgrade pibox, or choose such a version with pi.version."
            )
        if self.report is None and "time" in self.exceeded:
            could_not_ask(
                f"pi had not started after the limit of {self.exceeded['time']} s, although it did not count as hung. "
                "The machine may be too busy, or box.cpus too small."
            )

    def _add_tools(self, later: dict[str, list[dict[str, str]]]) -> None:
        """Some packages register or activate their tools only once there is a prompt."""
        if report := self.report:
            for kind in ("tools", "registered_tools"):
                report[kind] += [item for item in later[kind] if item not in report[kind]]
            report["inactive"] = later["inactive"]

    def _all(self, kind: str) -> list[Any]:
        return [event[kind] for event in self.events if kind in event]

    def names(self, kind: str, package: Package) -> list[str]:
        items = [item for item in (self.report or {}).get(kind, []) if package.owns(item["file"])]
        if kind in ("extensions", "missing", "missing_resources"):
            folder = package.root if any(item["file"] == package.path for item in items) else package.path
            return [posixpath.relpath(item["file"], folder) for item in items]
        return list(dict.fromkeys(item["name"] for item in items))

    def loaded(self, package: Package) -> bool:
        return any(self.names(kind, package) for kind in EVIDENCE)

    def errors(self) -> list[dict[str, str]]:
        """Returns the `file` and the `message` of each error during pi's start."""
        return [error for errors in self._all("errors") for error in errors] + self._all("thrown")

    def extension_files(self) -> list[str]:
        """Returns the extensions that pi has imported, even if it then did not start."""
        return [file for files in self._all("loaded") for file in files]

    def faults(self) -> dict[str, str]:
        """Returns each error, by the package or file that caused it."""
        faults: dict[str, str] = {}
        for error in self.errors():
            faults.setdefault(self.expected.owner(error["file"]), error["message"].split("\nRequire stack:")[0].strip())
        if self.report is None and not any(self._all("errors")) and (culprit := self._last_to_run()):
            faults[culprit] = self.ending()
        return faults

    def _last_to_run(self) -> str | None:
        if self._all("errors"):  # every extension has been loaded
            return next((self.expected.owner(file) for file in reversed(self._all("hook"))), None)
        # By first appearance: an earlier extension may still be importing in the background.
        return next(reversed(dict.fromkeys(map(self.expected.owner, self._all("read")))), None)

    def ending(self) -> str:
        if limit := self.exceeded.get("journal"):
            return f"pi was stopped: the probe's record of its start grew past the limit of {limit // 2**20} MiB."
        if limit := self.exceeded.get("output"):
            return f"pi was stopped: it printed more than the limit of {limit // 2**20} MiB while it started."
        if self.status is None:
            return f"pi hung: it made no progress for {self.expected.probe_timeout} s."
        if self.status == 0:
            return "pi exited with status 0 before it had started: an extension exits, or never finishes loading."
        if self.status == -signal.SIGKILL:
            return "pi was killed before it had started, as when box.memory is too small."
        return f"pi exited with status {self.status} before it had started. {self.output[-600:]}".strip()

    def summary(self, package: Package) -> dict[str, Any]:
        kinds = ("tools", "commands", "skills", "themes", "flags", "hooks", "extensions")
        return {
            "name": package.name,
            "path": package.path,
            "version": package.version,
            "loaded": self.loaded(package),
            "registered": package.register,
            "programs": list(package.programs),
            **{kind: self.names(kind, package) for kind in kinds},
            "inactive_tools": self.names("inactive", package),
        }
