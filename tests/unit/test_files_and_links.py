import os

import pytest

from pibox_entry.converge import converge
from tests.support.homes import image, snapshot
from tests.support.packages import extension, skill, tool
from tests.support.project import write_files

LOOSE = {
    "extensions/todo.ts": extension(tool("todo")),
    "extensions/gate.js": extension(""),
    "extensions/deep/index.ts": extension(""),
    "skills/one/SKILL.md": skill("one"),
}


@pytest.mark.parametrize(
    ("first", "edit", "outcome"),
    [(None, "v1", "v2"), (None, "mine", "mine"), (None, None, None), ("mine", "mine", "mine"), ("v1", "v1", "v1")],
)
def test_a_default_file_moves_and_goes_unless_it_is_the_users(home, first, edit, outcome):
    file = home.folder / "a/b"
    write_files(home.folder, {"a/b": first} if first else {})
    home.converge(image(files={"a/b": home.default("v1")}))
    file.write_text(edit) if edit else file.unlink()
    home.converge(image(files={"a/b": home.default("v2")}))
    assert (file.read_text() if file.exists() else None) == outcome
    home.converge(image())
    assert file.exists() == (outcome not in ("v2", None))


def test_a_reset_keeps_each_file_that_it_replaces(home):
    manifest = image(files={"bin/x": home.default("v1", executable=True)})
    for text in ("mine", "mine again"):
        write_files(home.folder, {"bin/x": text})
        converge(manifest, home.places, reset=["~/bin/x"])
    assert sorted(snapshot(home.folder / "bin").values()) == [b"mine", b"mine again", b"v1"]
    assert os.access(home.folder / "bin/x", os.X_OK)


def test_a_file_that_cannot_be_written_is_named_and_tried_again(home):
    manifest = image(home.vendor("x", LOOSE), files={"a/b": home.default("v1")})
    (home.folder / "a").write_text("a file where a folder must go")
    assert "a/b" in converge(manifest, home.places).problems[0]
    assert home.read()["packages"]
    (home.folder / "a").unlink()
    assert home.converge(manifest).changes == ["write ~/a/b"]


def test_links_come_and_go(home):
    write_files(home.agent, {"extensions/mine.ts": "mine"})
    (home.agent / "extensions/dead.ts").symlink_to("/opt/theirs/dead.ts")
    theirs = snapshot(home.agent)
    package = home.vendor("x", LOOSE, link=True)
    home.converge(image(package))
    names = ["extensions/todo.ts", "extensions/gate.js", "extensions/deep", "skills/one"]
    assert all(os.readlink(home.agent / name) == f"{package.path}/{name}" for name in names)
    assert not home.file.exists(), "a linked package has no entry"
    home.converge(image(package._replace(link=["todo"])))
    assert sorted(os.listdir(home.agent / "extensions")) == ["dead.ts", "mine.ts", "todo.ts"]
    home.converge(image())
    assert {name: item for name, item in snapshot(home.agent).items() if not name.startswith("pibox/")} == theirs


def test_off_stays_off_and_follows_its_package(home):
    home.converge(image(home.vendor("x", LOOSE, link=["todo"])))
    (home.agent / "extensions/todo.ts").rename(home.agent / "extensions/todo.ts.off")
    moved = home.vendor("y", LOOSE, link=["todo"])
    home.converge(image(moved))
    assert snapshot(home.agent / "extensions") == {"todo.ts.off": f"{moved.path}/extensions/todo.ts"}
    home.converge(image())
    assert snapshot(home.agent / "extensions") == {}


def test_the_users_own_off_file_and_skill_are_respected(home):
    write_files(home.agent, {"extensions/todo.ts.off": "mine", "skills/one/SKILL.md": "mine"})
    report = home.converge(image(home.vendor("x", LOOSE, link=["todo"])))
    assert report.changes == [] and "skills/one already exists" in report.notes[0]


def test_a_link_goes_beside_the_users_file_of_the_same_name(home):
    write_files(home.agent, {"extensions/todo.ts": "mine"})
    package = home.vendor("x", LOOSE, link=["todo"])
    home.converge(image(package))
    assert snapshot(home.agent / "extensions") == {
        "todo.ts": b"mine",
        "todo.x.ts": f"{package.path}/extensions/todo.ts",
    }
    assert home.read() == {"extensions": ["-extensions/todo.ts"]}
    (home.agent / "extensions/todo.x.ts").rename(home.agent / "extensions/todo.x.ts.off")
    home.converge(image(package))
    assert home.read() == {}, "with ours off, theirs is on again"


def test_an_index_is_linked_under_the_packages_name_and_a_wrong_name_is_a_problem(home):
    package = home.vendor("x", {"index.ts": extension("")}, link=["index", "typo"])
    assert converge(image(package), home.places).problems == ["x has no extension typo to link."]
    assert os.listdir(home.agent / "extensions") == ["x.ts"]
