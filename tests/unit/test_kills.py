"""A start that is killed at any write leaves a volume that the next start converges, with either image."""

import itertools
import json
import os
import shutil

import pytest

from pibox_entry.converge import converge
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
