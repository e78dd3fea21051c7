"""`pibox cp`, with a folder of this machine as the box."""

import io
import json
import os
from types import SimpleNamespace

import pytest

from pibox.features.desktop import copying
from pibox.system.exec import ENTRY_HERE, Exec
from pibox.system.machine import Machine
from pibox_entry.protocol import EntryError
from pibox_entry.transfer.copying import receive, send
from tests.support.homes import snapshot
from tests.support.project import write_files


@pytest.fixture
def box(project, tmp_path, monkeypatch):
    """Its home."""
    (home := tmp_path / "box").mkdir()
    monkeypatch.setattr(copying, "BOX_HOME", str(home))
    target = SimpleNamespace(as_user=lambda: Exec(Machine(), entry=ENTRY_HERE))
    monkeypatch.setattr(copying, "box_target_of", lambda _: target)
    write_files(project.configure("").home, {"a.png": "one", "b.png": "two", "folder/c": "three"})
    return home


def copies(project, *words):
    return [each["to"].removeprefix("box:") for each in project.json("cp", *words)["copied"]]


def test_the_inbox_numbers_a_name_that_is_taken(project, box):
    both = [project.home / "a.png", project.home / "b.png"]
    assert copies(project, *both) == [f"{box}/inbox/a.png", f"{box}/inbox/b.png"]
    assert copies(project, both[0], both[0]) == [f"{box}/inbox/a-2.png", f"{box}/inbox/a-3.png"]
    assert (box / "inbox/a-3.png").read_text() == "one"


def test_a_last_folder_is_where_to_and_is_never_copied(project, box):
    assert "not clear" in project.pibox("cp", project.home / "a.png", project.home, status=2).stderr
    assert copies(project, project.home / "a.png", f"box:{project.home}") == [f"{box}/a.png"]
    assert copies(project, project.home / "b.png", box) == [f"{box}/b.png"]
    assert copies(project, project.home / "folder", "box:~/new/") == [f"{box}/new/folder"]
    assert copies(project, project.home / "a.png", "box:renamed") == [f"{project.root}/renamed"]
    assert sorted(os.listdir(box)) == ["a.png", "b.png", "new"]


def test_a_folder_comes_back_the_same_with_its_links_and_modes(project, box):
    write_files(folder := project.home / "folder", {"deep/\udcff \n": b"\0" * 3_000_000, "empty": ""})
    (folder / "link").symlink_to("/etc/passwd")
    (folder / "c").chmod(0o700)
    copies(project, folder)
    assert copies(project, "box:~/inbox/folder/") == [f"{project.root}/folder"]
    assert snapshot(project.root / "folder") == snapshot(folder)
    assert (project.root / "folder/c").stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "needs a path"),
        (["pibox.toml", "typo"], "There is no typo"),
        (["box:a", "pibox.toml", "."], "either into the box or out of it"),
        (["box:~/there", "pibox.toml"], "exists already"),
        (["pibox.toml", "box:~/there"], "exists already"),
        (["box:~/there", "box:~/none", "."], "/none."),
        (["box:~/there", "no/folder"], "There is no folder"),
        (["/dev/null"], "not a file or a folder"),
    ],
)
def test_a_refusal_changes_no_file(project, box, words, said):
    write_files(box, {"there": "kept", "inbox/old": ""})
    before = snapshot(project.root), snapshot(box)
    assert said in project.pibox("cp", *words, status=None).stderr
    assert (snapshot(project.root), snapshot(box)) == before


def test_what_is_hidden_stays_out(project, box):
    project.configure("[box]\nhide = ['app/.env']", {"app/.env": "KEY=1", "app/code": ""}).pibox("trust")
    assert "is hidden" in project.pibox("cp", "app/.env", status=2).stderr
    assert "left out" in project.pibox("cp", "app").stderr and os.listdir(box / "inbox/app") == ["code"]


FOLDER, FILE = {"parts": ["0"], "mode": 0o755}, {"mode": 0o644, "size": 0, "time": 0}


@pytest.mark.parametrize(
    "entries",
    [
        [],
        [FOLDER, FILE | {"parts": ["1"]}],
        [FILE | {"parts": ["../out"]}],
        [FOLDER, FOLDER | {"parts": ["0", ".."]}],
        [FOLDER | {"link": "/etc"}],
        [FOLDER, FOLDER | {"parts": ["0", "up"], "link": "../.."}, FILE | {"parts": ["0", "up", "out"]}],
        [FILE | {"parts": ["0"], "size": 99}],
        [FILE | {"parts": [0]}],
        ["text"],
    ],
)
def test_a_box_cannot_choose_where_a_copy_goes(tmp_path, entries):
    with pytest.raises(EntryError):
        receive(io.BytesIO("".join(f"{json.dumps(each)}\n" for each in entries).encode() + b"\n"), [f"{tmp_path}/to"])
    assert os.listdir(tmp_path) == []


def test_a_copy_that_is_cut_off_anywhere_leaves_nothing(tmp_path):
    write_files(tmp_path, {"from/a": "one\n\n", "from/b/c": "two"})
    send([f"{tmp_path}/from"], whole := io.BytesIO())
    for length in range(len(whole.getvalue())):
        with pytest.raises(EntryError):
            receive(io.BytesIO(whole.getvalue()[:length]), [f"{tmp_path}/to"])
        assert os.listdir(tmp_path) == ["from"]


def test_it_starts_no_box_outside_a_project_and_replaces_none_for_a_file_that_is_in_it(fake):
    write_files(fake.home, {"Downloads/a": ""})
    assert "project's folder" in fake.json("cp", "a", cwd=fake.home / "Downloads", status=3)["error"]["hint"]
    fake.pibox("up")
    fake.box["State"] |= {"Running": False, "Status": "exited"}
    fake.configure("[box]\nenv.A = '1'")
    assert "docker cp" in fake.json("cp", "box:/tmp/a", status=3)["error"]["hint"] and fake.engine.events == []
