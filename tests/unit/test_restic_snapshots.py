"""The snapshots in the store's format 1 still open, and undo everything since they were taken. restic is real."""

import json
import os
import time
import zlib
from pathlib import Path

import pytest

from devtools.programs import from_conda
from pibox_entry.snapshots import files
from pibox_entry.snapshots.restic_snapshots import PASSWORD
from pibox_entry.snapshots.store import DAY
from tests.support.project import run, write_files
from tests.support.snapshots import Place, changes, not_undone, tree_of


@pytest.fixture
def place(tmp_path):
    place = Place(tmp_path.resolve())
    for name in ("snapshots", "listings", "undoing"):
        (place.store / name).mkdir(parents=True)
    (place.store.parent / "restic-0.18").symlink_to(from_conda("restic"))
    restic(place, "init")
    return place


def restic(place, *words):
    program = place.store.parent / "restic-0.18"
    return run(program, f"--repo={place.store}/restic", "--no-cache", *words, env={"RESTIC_PASSWORD": PASSWORD}).stdout


def take(place, name, *, days_ago=0, vanishing=()):
    """Writes a snapshot as format 1 has it. test_formats.py reads one that the release itself wrote."""
    listing = {}
    for path in (os.path.normpath(place.root / each) for each in tree_of(place.root)):
        found, target = os.lstat(path), os.readlink(path) if os.path.islink(path) else ""
        is_file = os.path.isfile(path) and not target
        mode = 0o120000 if target else found.st_mode
        listing[path] = [mode, found.st_size * is_file, files.stamp_of(found) * is_file, target, 0]
    for path in vanishing:
        (place.root / path).unlink()
    before = {*os.listdir(place.store / "restic/snapshots")}
    restic(place, "backup", place.root)
    (made,) = {*os.listdir(place.store / "restic/snapshots")} - before
    parts = {"workspace": {"restic": made, "roots": [str(place.root)], "refs": {}}}
    record = {"id": name, "time": time.time() - days_ago * DAY, "reason": "pi", "folder": str(place.root)}
    stored = {f"listings/{made}.workspace": [listing, [], []], f"snapshots/{name}": {**record, "parts": parts}}
    for file, content in stored.items():
        Path(place.store, file).write_bytes(zlib.compress(json.dumps(content).encode()))


def test_an_old_snapshot_is_restored_whole_and_that_can_be_taken_back(place):
    place.sh("git init -q -b main; echo 1 >a; echo 2 >same; ln -s a link; git add .; git commit -qm one; echo 3 >draft")
    wanted = place.state()
    write_files(place.root, {"temporary": "gone before restic read it"})
    take(place, "0123abcd", vanishing=["temporary"])
    place.sh("echo 2 >a; rm draft link; git commit -qam two; git branch pibox/run; echo 1 >mine")
    assert "+2" in place.diff()["patch"]
    after, undone = place.state(), place.undo()
    assert changes(undone) == {"a": "modified", "draft": "removed", "link": "removed", "mine": "added"}
    assert ([*not_undone(undone)], undone["kept_in_git"]) == (["temporary"], ["pibox/run"])
    place.undo(snapshot=undone["saved"])
    assert place.state() == after
    place.agent_does("rm -r .git")
    assert [each["id"] for each in place.ask("list")["snapshots"]][-1] == "0123abcd"
    place.undo(snapshot="0123abcd")
    assert place.state() == wanted


def test_an_old_snapshot_is_gone_after_sixty_days(place):
    place.sh("echo secret >.env; echo 1 >a")
    take(place, "aaaaaaaa", days_ago=400)
    place.sh("rm .env")
    take(place, "bbbbbbbb", days_ago=59)
    place.agent_does("rm a")
    assert [each["id"] for each in place.ask("list")["snapshots"]][1:] == ["bbbbbbbb"]
    assert len(json.loads(restic(place, "snapshots", "--json"))) == 1
    assert changes(place.undo(snapshot="bbbbbbbb")) == {"a": "removed"}
