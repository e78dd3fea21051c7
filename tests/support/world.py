"""Everything that a command on the fake machine can change, so that a test can stop the command at any step.

A step is an engine call, or a write of pibox's. A kill leaves exactly the state that there was before some step. So a
command runs once, the state is copied before each step, and each copy stands for one kill.
"""

import copy
import json
import os
import shutil
import sys
import tempfile
import threading
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from pibox.core import journal
from pibox.core.process import Done
from pibox.features.verify import own_setup
from pibox.image import build
from pibox.system.engine import api
from pibox.targets.container import rehearsal
from pibox.targets.native import target as native_target
from pibox.verify.runner import VerifyReport
from pibox_entry.native import commands, programs, store

WRITES = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.link", "os.symlink", "os.truncate", "os.chmod"}
LISTENERS = []  # an audit hook cannot be removed, so a test puts a function here while it wants to be called
ENGINE_STATE = ("containers", "volumes", "networks", "work", "untagged")


def _audit(event, details):
    is_write = LISTENERS and (event in WRITES or (event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)))
    # Python writes a module's bytecode only on its first import, so a second run would have fewer steps.
    if is_write and not sys._getframe(1).f_code.co_filename.startswith("<frozen importlib"):
        step()


def step():
    if LISTENERS and threading.current_thread() is threading.main_thread():
        listener = LISTENERS.pop()  # its own writes are no steps
        try:
            listener()
        finally:
            LISTENERS.append(listener)


sys.addaudithook(_audit)


class State(NamedTuple):
    files: dict  # by path: None for a folder, text for a link, else the mode and the content
    engine: dict


class World:
    """pi itself is not here, so every probe passes, and npm installs an empty folder."""

    def __init__(self, project, folder, monkeypatch):
        self.project, self.folder, self.engine = project, folder.resolve(), project.engine
        (self.folder / "tmp").mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(self.folder / "tmp"))
        project.machine.ids = os.getuid(), os.getgid()  # a helper's chown really runs
        for module in (build, rehearsal, native_target):
            monkeypatch.setattr(module, "verify", _passing)
        monkeypatch.setattr(own_setup, "run_turn", _passing)
        monkeypatch.setattr(project.machine, "run", self._with_native_install(project.machine.run))
        monkeypatch.setattr(programs, "describe_node", lambda _: {"path": "/bin/sh", "version": "24", "stamp": ""})
        monkeypatch.setattr(programs.Programs, "lacking", [])
        monkeypatch.setattr(programs.shutil, "which", lambda *_, **__: "/bin/sh")
        monkeypatch.setattr(store, "install", _install)
        monkeypatch.setattr(store, "resolve_all", self._resolve)
        for owner, name in ((api, "connect"), (journal.JournalEntry, "add")):
            monkeypatch.setattr(owner, name, _as_a_step(getattr(owner, name)))
        for name in ("run", "spawn"):
            monkeypatch.setattr(project.machine, name, _as_a_step(getattr(project.machine, name)))

    def _with_native_install(self, run):
        """Carries out a native install's requests in this process, so that their writes are steps too."""

        def in_this_process(command, *, stdin=b"", **options):
            if command[-1] != "native.ask":
                return run(command, stdin=stdin, **options)
            request, variables = json.loads(stdin)["arguments"], dict(os.environ)
            try:
                answer = getattr(commands.Install(**request["install"]), request["command"])(**request["arguments"])
            finally:
                os.environ.clear()
                os.environ.update(variables)
                tempfile.tempdir = str(self.folder / "tmp")
            return Done(command, 0, json.dumps({"result": answer}).encode() + b"\n", b"")

        return in_this_process

    def _resolve(self, folder):
        names = json.loads((folder / "requests.json").read_text())
        return {name: {"name": name, "version": self.engine.newest_version, "integrity": "sha512-x"} for name in names}

    def state(self):
        engine = {name: copy.deepcopy(getattr(self.engine, name)) for name in ENGINE_STATE}
        return State(_files_in(self.folder), engine)

    def go_back_to(self, state):
        """Leaves alone what has not changed, so that the workspace keeps its inode and the cache may still hold."""
        now = _files_in(self.folder)
        for path in sorted(now, reverse=True):
            if state.files.get(path, "absent") != now[path]:
                shutil.rmtree(path) if now[path] is None else os.unlink(path)
        for path, content in sorted(state.files.items()):
            if os.path.lexists(path):
                continue
            if content is None:
                os.mkdir(path)
            elif isinstance(content, str):
                os.symlink(content, path)
            else:
                Path(path).write_bytes(content[1])
                os.chmod(path, content[0])
        vars(self.engine).update(copy.deepcopy(state.engine))

    def kills(self, *arguments):
        """Runs the command to its end. Returns each different state that a kill could leave, by its first step."""
        states, steps = {}, iter(range(10**6))

        def note():
            number, state = next(steps), self.state()
            if not states or _essence(state) != _essence(next(reversed(states.values()))):
                states[number] = state

        with _before_each_step(note):
            self.last = self.project.pibox(*arguments, status=None)
        return states

    def interrupted(self, number, *arguments):
        """Runs the command with Ctrl-C before that step."""
        steps = iter(range(10**6))

        def interrupt():
            if next(steps) == number:
                raise KeyboardInterrupt

        with _before_each_step(interrupt):
            return self.project.pibox(*arguments, status=None)

    def strangers(self):
        """Returns the containers other than the box, its guard, its keeper and its services."""
        own = f"/{self.project.container}-service-"
        expected = (self.project.box, self.project.guard, self.project.box and self.project.keeper)
        others = (each for each in self.engine.containers if each not in expected)
        return [each for each in others if not each["Name"].startswith(own)]

    def leftovers(self):
        """Returns whatever is neither a box, nor one of its volumes, nor a file that pibox keeps."""
        containers = [each["Name"] for each in self.strangers()]
        volumes = [name for name in self.engine.volumes if not name.startswith(self.project.container)]
        files = [
            path
            for path in _files_in(self.folder)
            if path.startswith(f"{self.folder}/tmp/") or "/journal/" in path or _is_draft(os.path.basename(path))
        ]
        return containers + volumes + files


def _is_draft(name):
    has_random_end = name.startswith(".") and len(name.rpartition(".")[2]) == 8
    return has_random_end or name.startswith(".pibox-") or name.endswith(".pibox-draft")


def _essence(state):
    """A lock's file holds only the name of its holder."""
    return {path: content for path, content in state.files.items() if not _is_mutex(path)}, state.engine


def _is_mutex(path):
    return "/state/" in path and path.endswith("lock") and not path.endswith("/pibox.lock")


def _files_in(folder):
    found = {}
    for parent, folders, files in os.walk(folder):
        for path in (os.path.join(parent, name) for name in (*folders, *files)):
            try:
                if os.path.islink(path):
                    found[path] = os.readlink(path)
                else:
                    found[path] = None if os.path.isdir(path) else (os.stat(path).st_mode, Path(path).read_bytes())
            except FileNotFoundError:  # a helper is at work
                continue
    return found


@contextmanager
def _before_each_step(listener):
    LISTENERS.append(listener)
    try:
        yield
    finally:
        LISTENERS.clear()


def _as_a_step(function):
    def with_step(*arguments, **options):
        step()
        return function(*arguments, **options)

    return with_step


def _passing(_subject, project, *_, **__):
    kinds = ("commands", "skills", "flags", "extensions", "hooks")
    packages = [{"name": name, "tools": [name], **{kind: [] for kind in kinds}} for name in project.config.packages]
    return VerifyReport([{"id": "pi.starts", "subject": "pi", "status": "pass", "message": ""}], packages, [], [])


def _install(inputs, place):
    (place / "supplied").mkdir(parents=True)
    (place / "package.json").write_text(json.dumps({"name": place.name}))
    (place / "pin.json").write_text((inputs / "pin.json").read_text())
