"""Code that works on a volume can be killed at any write: a start, the swap of a restore, and an import."""

import io
import itertools
import json
import os
import shutil

import pytest

from pibox.system.exec import ENTRY_HERE, Exec
from pibox.system.machine import Machine
from pibox.targets.box import backup
from pibox_entry.converge import converge
from pibox_entry.transfer import swap
from pibox_entry.transfer.receive import Receiver
from pibox_entry.transfer.send import Sender
from tests.fixtures.killer import killed_at
from tests.support.homes import image, snapshot
from tests.support.packages import extension, simple, tool
from tests.support.project import write_files


@pytest.mark.parametrize("then", ["the same image", "an image that wants nothing"])
def test_a_kill_at_each_write(home, tmp_path, then):
    def version(name, number):
        linked = home.vendor(
            f"loose{number}", {"extensions/todo.ts": extension(""), f"extensions/{name}2.ts": ""}, link=True
        )
        files = {"notes": home.default(f"notes {number}"), f"only-{number}": home.default("only")}
        package = home.vendor(name, simple(name, tool(name), folder=""))
        return image(package, linked, settings={"moves": number, f"only-{number}": True}, files=files)

    old, new = version("old", 1), version("new", 2)
    following = new if then == "the same image" else image()
    home.write({"mine": 1, "packages": ["npm:old", {"source": "npm:new", "skills": []}]})
    write_files(home.agent, {"extensions/new.ts": "mine"})
    home.converge(old)
    shutil.copytree(home.folder, tmp_path / "start", symlinks=True)
    home.converge(new)
    home.converge(following)
    expected = comparable(home)

    for number in itertools.count():
        shutil.rmtree(home.folder)
        shutil.copytree(tmp_path / "start", home.folder, symlinks=True)
        if not killed_at(number, lambda: converge(new, home.places)):
            break
        assert home.read()["mine"] == 1, "settings.json is whole at every moment"
        if os.path.exists(lock := f"{home.file}.lock"):
            os.utime(lock, (0, 0))  # spares the test the ten seconds after which it is stale
        home.converge(following)
        assert comparable(home) == expected, f"killed at write {number}"
    assert number > 30


def comparable(home):
    files = {name: content for name, content in snapshot(home.folder).items() if not name.endswith(".pibox-draft")}
    return {name: json.loads(content) if name.endswith(".json") else content for name, content in files.items()}


def test_a_swap_that_is_killed_at_each_write_is_finished_or_has_not_begun(home):
    old, new = {"a/one": "old", "b": "old", ".pi/agent/x": "old"}, {"a/two": "new", "c": "new"}
    for number in itertools.count():
        shutil.rmtree(home.folder)
        write_files(home.folder, old | {f"{swap.STAGED}/{name}": text for name, text in new.items()})
        if not killed_at(number, lambda: swap.switch([str(home.folder)])):
            break
        visible = {name: text.decode() for name, text in snapshot(home.folder).items() if not name.startswith(swap.OWN)}
        if visible not in (old, new):
            assert "interrupted" in converge(image(), home.places).problems[0], "half a home is never taken for whole"
        place, folders = Exec(Machine(), entry=ENTRY_HERE), [str(home.folder)]
        has_begun = not backup.untouched(place, folders)
        backup.finish_or_roll_back(place, folders, is_committed=has_begun)
        found = {name: text.decode() for name, text in snapshot(home.folder).items()}
        assert found == (new if has_begun else old), f"killed at write {number}"
    assert number > 6


def test_an_import_that_is_killed_at_each_write_is_finished(home, tmp_path):
    theirs = {"settings.json": {"theirs": 1}, "skills/a/SKILL.md": "a", "sessions/b/c.jsonl": "{}"}
    write_files(tmp_path / "source", theirs)
    Sender(str(tmp_path / "source"), [], home.places.home, confined=False).send(stream := io.BytesIO())
    home.write({"mine": 1})
    before = snapshot(home.agent)
    Receiver(home.places).stage(io.BytesIO(stream.getvalue()))
    assert snapshot(home.agent) == before
    shutil.copytree(home.folder, tmp_path / "staged")
    Receiver(home.places).finish()
    expected = snapshot(home.folder)
    assert home.read() == {"mine": 1, "theirs": 1} and len(expected) == 3

    for number in itertools.count():
        shutil.rmtree(home.folder)
        shutil.copytree(tmp_path / "staged", home.folder)
        if not killed_at(number, Receiver(home.places).finish):
            break
        if os.path.exists(lock := f"{home.file}.lock"):
            os.utime(lock, (0, 0))
        Receiver(home.places).finish()
        assert snapshot(home.folder) == expected, f"killed at write {number}"
    assert number > 15
