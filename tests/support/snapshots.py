"""The keeper and the helper in the test's own process, with real git, as a user other than root."""

import json
import os
import stat
import tempfile
from contextlib import contextmanager
from pathlib import Path

from pibox_entry import __main__ as entry
from pibox_entry.snapshots import patch as patch  # an unprivileged user may be unable to import it later
from pibox_entry.snapshots import session
from pibox_entry.snapshots.scope import Scope
from pibox_entry.snapshots.store import Store
from tests.support import world
from tests.support.project import run

UID = os.getuid() or 54321


@contextmanager
def unprivileged():
    """Root can read and write anything, which would hide every fault with modes."""
    before = os.getuid()
    os.setresuid(UID, UID, before)
    try:
        yield
    finally:
        os.setresuid(before, before, before)


@contextmanager
def new_place():
    with tempfile.TemporaryDirectory() as made:
        place = Place(Path(made).resolve())
        run("chown", "-R", UID, made)
        with unprivileged():
            try:
                yield place
            finally:
                for pi in place.pis:
                    pi.crash()


class Pi:
    """Sends what the extension would."""

    def __init__(self, place, **start):
        self.place, self.keeper, self.mark = place, session.Session(place.scope, Store(str(place.store))), 0
        place.pis.append(self)
        self.started = self.ask("start", **start)
        self.id = self.started.get("session")

    def ask(self, request, **arguments):
        return json.loads(json.dumps(self.keeper.answer(json.dumps({"do": request, **arguments}).encode())))

    @contextmanager
    def prompt(self, text=""):
        yield self.ask("prompt", text=text)["prompt"]
        assert self.ask("settled") == {}

    def begin_tool(self):
        self.mark = next(self.place.marks)
        assert "error" not in (answer := self.ask("tools", mark=self.mark)), answer

    @contextmanager
    def tool(self):
        self.begin_tool()
        yield
        assert self.ask("tools_ended") == {}

    def does(self, *scripts):
        """One prompt, with a tool for each script. Returns its id."""
        with self.prompt(scripts[0]) as name:
            for script in scripts:
                with self.tool():
                    self.place.sh(script)
        return name

    def end(self):
        self.keeper.close()
        self.crash()
        return self.id

    def crash(self):
        """As if the keeper had been killed too."""
        self.keeper._is_in_tool.clear()
        if self.keeper._held:
            self.keeper._held.close()
        if self.keeper.store.lock >= 0:
            self.keeper.store.close()
            self.keeper.store.lock = -1


class Place:
    """A workspace, a home and a store."""

    def __init__(self, folder):
        self.root, self.home, self.store = folder / "work", folder / "home", folder / "stores/store"
        self.agent, self.left_out, self.git_folder = self.home / ".pi/agent", [], None
        self.pis, self.marks, self.tracked = [], iter(range(1, 10**9)), []
        self.root.mkdir()
        self.agent.mkdir(parents=True)

    @property
    def scope(self):
        left_out = [str(self.root / path) for path in self.left_out]
        return Scope(str(self.root), self.git_folder, left_out, str(self.home), str(self.agent), "", self.tracked)

    def ask(self, command, **arguments):
        request = {"scope": self.scope, "store": str(self.store), "old_store": str(self.store)}
        answer = json.loads(
            json.dumps(entry.answer("checkpoints.ask", {**request, "command": command, "arguments": arguments}))
        )
        return answer.get("result", answer)

    def pi(self, **start):
        return Pi(self, **start)

    def agent_does(self, *scripts):
        """One session with one prompt. Returns its id."""
        pi = self.pi()
        pi.does(*scripts)
        return pi.end()

    def diff(self, *paths, **request):
        return self.ask("diff", with_patch=True, only=[str(self.root / path) for path in paths], **request)

    def undo(self, *paths, **request):
        return self.ask("undo", only=[str(self.root / path) for path in paths], **request)

    def sh(self, script):
        variables = {"PATH": os.environ["PATH"], "HOME": str(self.home)}
        variables |= {f"GIT_{who}_{what}": "t" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
        return run("sh", "-ec", script, cwd=self.root, env=variables).stdout.strip()

    def state(self):
        """Returns the files, and what git says of each repository."""
        files = {path: each for path, each in tree_of(self.root).items() if "/.git/" not in f"/{path}"}
        repositories = {
            path: self.sh(f"cd './{path}/..' 2>/dev/null || cd \"$(dirname './{path}')\"; {GIT_STATE}")
            for path in files
            if f"/{path}".endswith("/.git")
        }
        return files, repositories


GIT_STATE = """git for-each-ref refs/heads refs/tags; git symbolic-ref -q HEAD || git rev-parse HEAD; git ls-files -sv
git log -g --format='%H %gs' refs/stash -- 2>/dev/null || true
git fsck --no-dangling --no-reflogs 2>&1 | grep -v ^notice || true"""


def changes(answer):
    return {each["path"]: each["change"] for each in answer["changes"]}


def not_undone(answer):
    return {each["path"]: each["reason"] for each in answer["not_undone"]}


def killed_before_step(number, work):
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9)
        return status == 9
    try:
        steps = iter(range(10**9))
        world.LISTENERS.append(lambda: next(steps) == number and os._exit(9))
        work()
        os._exit(0)
    finally:
        os._exit(1)


def tree_of(top):
    """Returns every path's mode, with its content or its target. It shares no code with pibox."""
    found = {}
    for parent, folders, files in os.walk(top):
        for path in (parent, *(os.path.join(parent, name) for name in (*folders, *files))):
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode) and os.access(path, os.R_OK):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, top)] = mode, content
    return found
