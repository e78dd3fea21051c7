"""Sends requests to a native install, on this machine or on a host."""

import io
import json
import zipfile
from contextlib import ExitStack
from functools import cache
from typing import Any

from pibox.core import resources
from pibox.core.errors import StepFailed
from pibox.core.process import Done
from pibox.project.workspace import Workspace
from pibox.system import machine
from pibox.system.machine.facts import Facts, gather_facts
from pibox.system.machine.ssh import Remote
from pibox.system.machine.uploads import Uploads, disk_full
from pibox.verify.probe import Subject

TIME_LIMIT = 2 * 3600
NOT_SENT = 97
MAIN = "from pibox_entry.native.commands import main; main()"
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
        self.workspace, self.machine = workspace, machine.current()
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
        return Subject(prefix, self.facts.uid, self.facts.gid, f"{generation}/opt", self.python, native)

    def ask(self, command: str, *, leave_no_trace: bool = False, **arguments: Any) -> dict[str, Any]:
        """`command` is a method of pibox_entry.native.commands.Install."""
        described = {"root": self.root, "home": self.facts.home, "agent": self.facts.agent, "platform": self.platform}
        request = {"install": described, "distrusted": [str(self.workspace.folder)], "command": command}
        done = self._run(json.dumps({**request, "arguments": arguments}).encode(), leave_no_trace)
        if done.status:
            output = done.stderr_tail or "it was killed, perhaps because memory ran out"
            raise StepFailed("native", f"{self.facts.python} on {self.machine.label} failed: {output}")
        answer: dict[str, Any] = json.loads(done.stdout)
        if error := answer.get("error"):
            is_full = error["code"] == "disk-full"
            raise disk_full(self.machine, error["message"]) if is_full else StepFailed(error["code"], error["message"])
        return answer

    def python_running(self, statement: str) -> list[str]:
        """Returns a command that runs Python code which imports pibox_entry."""
        paths = [str(resources.ENTRY.parent), str(resources.SSH.parent)]
        if self.machine.host:
            self.uploads.send([code_archive()])
            paths = [self.uploads.path(code_archive())]
        return [self.python, "-IS", "-X", "utf8", "-c", f"import sys; sys.path += {paths!r}; {statement}"]

    def _run(self, request: bytes, leave_no_trace: bool) -> Done:
        if not self.machine.host:
            return self.machine.run(self.python_running(MAIN), stdin=request, timeout=TIME_LIMIT, check=False)
        python = [self.python, "-IS"]
        code = self.uploads.path(code_archive())
        if_sent = ["sh", "-c", f'[ -f "$0" ] || exit {NOT_SENT}; exec "$@" "$0"', code, *python]
        done = self.machine.run(if_sent, stdin=request, timeout=TIME_LIMIT, check=False)
        if done.status != NOT_SENT:
            return done
        with ExitStack() as stack:
            if leave_no_trace:
                code = stack.enter_context(self.machine.private_file(code_archive()))
            else:
                self.uploads.send([code_archive()])
                self.machine.run(
                    [*python, "-c", PRECOMPILE, code], timeout=TIME_LIMIT, check=False
                )  # a failure only makes later requests slower
            return self.machine.run([*python, code], stdin=request, timeout=TIME_LIMIT, check=False)
