"""Sends requests to a native install, on this machine or on a host."""

import io
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from pibox.core import resources
from pibox.core.errors import StepFailed
from pibox.core.process import Done
from pibox.project.workspace import Workspace
from pibox.system import conda
from pibox.system.exec import ENTRY_HERE, EntryFailed, Exec, OtherProtocol
from pibox.system.machine.facts import Facts, gather_facts
from pibox.system.machine.ssh import Remote
from pibox.system.machine.uploads import Uploads, disk_full
from pibox.verify.probe import Subject
from pibox_entry.protocol import OTHER_PROTOCOL

TIME_LIMIT = 2 * 3600
MAIN = "import sys; from pibox_entry.__main__ import main; main(*sys.argv[1:])"
IF_SENT = f'[ -f "$0" ] || exit {OTHER_PROTOCOL}; exec "$@"'
# Python does not cache bytecode for a zip file, so the host compiles the code and packs it again.
PRECOMPILE = """
import compileall, os, py_compile, sys, tempfile, zipapp, zipfile
with tempfile.TemporaryDirectory(dir=os.path.dirname(sys.argv[1])) as folder, zipfile.ZipFile(sys.argv[1]) as sent:
    sent.extractall(f"{folder}/code")
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    if compileall.compile_dir(f"{folder}/code", ddir="pibox", legacy=True, quiet=2, invalidation_mode=unchecked):
        zipapp.create_archive(f"{folder}/code", f"{folder}/zip")
        os.replace(f"{folder}/zip", sys.argv[1])
"""
PLATFORMS = {
    ("glibc", "x86_64"): "linux-64",
    ("glibc", "aarch64"): "linux-aarch64",
    ("glibc", "ppc64le"): "linux-ppc64le",
    ("macos", "x86_64"): "osx-64",
    ("macos", "arm64"): "osx-arm64",
}
SPECS = {"node": ("nodejs=24",), "search": ("ripgrep", "fd-find")}
NAMES = {"node": "Node", "search": "rg and fd"}
ROOM = {"node": 300 * 2**20, "search": 30 * 2**20, "pi": 300 * 2**20}  # while they are being installed


@cache
def code_archive() -> bytes:
    """Returns the code that runs on a host, as a zip file. The same code always gives the same bytes."""
    files = {
        f"{folder.name}/{name}": text
        for folder in (resources.ENTRY, resources.SSH)
        for name, text in resources.files(folder).items()
    }
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in {**files, "__main__.py": MAIN.encode()}.items():
            archive.writestr(zipfile.ZipInfo(name), text)
    return buffer.getvalue()


def entering(generation: str, workdir: str) -> list[str]:
    """Returns a prefix that runs a command with this generation's pi: in `workdir` if it exists, else at home."""
    return ["sh", "-c", 'cd "$0" 2>/dev/null || cd; exec "$@"', workdir, f"{generation}/enter"]


class NativeInstall:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace, self.machine = workspace, workspace.machine
        there = self.machine
        self.facts: Facts = there.facts if isinstance(there, Remote) else gather_facts(there, "/", engine=False)
        self.root, self.uploads = self.facts.native_root, Uploads(there, self.facts.cache)
        self.platform = PLATFORMS.get((self.facts.base_library.partition(" ")[0], self.facts.architecture))

    @property
    def python(self) -> str:
        return self.facts.python or "python3"

    @property
    def current(self) -> str:
        """The link to the generation that is in use."""
        return f"{self.root}/current"

    @property
    def launcher(self) -> str:
        return f"{self.current}/bin/pi"

    def subject(self, generation: str, home: str, agent: str, workdir: str) -> Subject:
        """Returns how the checks reach the generation in this folder."""
        variables = {**self.facts.variables, "HOME": home, "PI_CODING_AGENT_DIR": agent}
        prefix = ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]
        native = {
            "launcher": f"{generation}/bin/pi",
            "state_file": f"{self.root}/install.json" if generation == self.current else None,
            "users_path": self.facts.variables.get("PATH", ""),
        }
        prefix += entering(generation, workdir)
        return Subject(
            Exec(self.machine, tail=prefix), self.facts.uid, self.facts.gid, f"{generation}/opt", self.python, native
        )

    def ask(self, command: str, *, leave_no_trace: bool = False, **arguments: Any) -> dict[str, Any]:
        """`command` is a method of pibox_entry.native.commands.Install."""
        install = {"root": self.root, "home": self.facts.home, "agent": self.facts.agent, "platform": self.platform}
        request: dict[str, Any] = {"install": install, "distrusted": [str(self.workspace.folder)], "command": command}
        request |= {"arguments": arguments, "timeout": TIME_LIMIT}
        try:
            with suppress(OtherProtocol):  # a host usually has the code, so trying first saves a round trip
                return dict(self._exec(self._uploaded_code).call("native.ask", **request))
            with self.entered(leave_no_trace=leave_no_trace) as place:
                return dict(place.call("native.ask", **request))
        except EntryFailed as error:
            if error.code == "disk-full":
                raise disk_full(self.machine, error.message) from None
            raise

    @contextmanager
    def entered(self, *, leave_no_trace: bool = False) -> Iterator[Exec]:
        """Yields the machine, once it has pibox_entry."""
        code = self._uploaded_code
        if not code or not self.machine.run(["test", "-f", code], timeout=60, check=False).status:
            yield self._exec(code)
        elif leave_no_trace:
            with self.machine.private_file(code_archive()) as file:
                yield self._exec(file)
        else:
            self.uploads.send([code_archive()])
            # A failure only makes later requests slower.
            self.machine.run([self.python, "-IS", "-c", PRECOMPILE, code], timeout=TIME_LIMIT, check=False)
            yield self._exec(code)

    @property
    def _uploaded_code(self) -> str | None:
        return self.uploads.path(code_archive()) if self.machine.host else None

    def _exec(self, code: str | None) -> Exec:
        entry = ["sh", "-c", IF_SENT, code, self.python, "-IS", "-X", "utf8", code] if code else ENTRY_HERE
        return Exec(self.machine, entry=entry, explain=self._explain)

    def _explain(self, done: Done) -> StepFailed:
        self.machine.require()
        output = done.stderr_tail or "it was killed, perhaps because memory ran out"
        return StepFailed("native", f"{self.facts.python} on {self.machine.label} failed: {output}")


def require_obtainable(install: NativeInstall, lacking: list[str]) -> None:
    if lacking and not install.platform:
        facts = install.facts
        raise StepFailed(
            "platform",
            f"conda-forge has no {' or '.join(NAMES[name] for name in lacking)} for {facts.system} on "
            f"{facts.architecture}, and {install.machine.label} has no suitable version installed.",
            "Install Node 22.19 or later, npm, ripgrep and fd there, on the default PATH.",
        )


def require_platform_for_tools(install: NativeInstall) -> None:
    if not install.platform:
        message = f"conda-forge has no programs for {install.facts.system} on {install.facts.architecture}."
        raise StepFailed(
            "platform", message, f"Leave out [tools], and install them on {install.machine.label} yourself."
        )


def equip(install: NativeInstall, seen: dict[str, Any]) -> None:
    """Installs the missing programs. `seen` is the install's answer to `look`."""
    lacking = seen["lacks_programs"]
    needed = sum(ROOM.get(name, 0) for name in (*lacking, *({"pi"} & set(seen["lacks_packages"]))))
    if 0 <= install.facts.free < needed:
        found = f"{install.root} needs {needed >> 20} MiB, and {install.facts.free >> 20} MiB are free."
        raise disk_full(install.machine, found)
    require_obtainable(install, lacking)
    if lacking:
        archives = {name: _archive(install, name) for name in lacking}
        install.uploads.send(archives.values())
        install.ask("equip", archives={name: install.uploads.path(file) for name, file in archives.items()})


def _archive(install: NativeInstall, name: str) -> Path:
    assert install.platform
    return conda.archive(NAMES[name], install.platform, install.facts.base_library, *SPECS[name])
