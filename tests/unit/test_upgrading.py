"""What `upgrade` decides, on a fake machine whose probes fail as a test says."""

import json

import pytest

from pibox.features.packages.upgrade_output import entries_since
from pibox.features.verify import own_setup
from pibox.project.lock.file import Pin
from pibox.targets.container import rehearsal
from pibox.verify.runner import VerifyReport
from tests.support.packages import declare
from tests.support.project import write_files
from tests.support.world import _passing

BOTH = ["--package", "a", "--package", "b"]


@pytest.fixture
def project(world):
    """A running box whose two packages have a version 2.0.0."""
    world.project.configure(declare("a", source="npm:a") + declare("b", source="npm:b")).pibox("up")
    world.engine.newest_version = "2.0.0"
    return world.project


def versions(project):
    return {each["name"]: each["version"] for each in project.json("lock")["pins"] if each["name"] != "pi"}


def with_faults(monkeypatch, faults):
    """`faults` has the kinds of fault in a turn, by package and version."""

    def run_turn(subject, project, lock, plan):
        found = [
            {"subject": name, "kind": kind, "message": f"{kind} threw"}
            for name, pin in lock.packages.items()
            for kind in faults.get((name, pin.version), [])
        ]
        passed = _passing(subject, project)
        return VerifyReport(passed.checks, passed.packages, [], [], found)

    monkeypatch.setattr(own_setup, "run_turn", run_turn)


@pytest.mark.parametrize("has_box", [True, False])
def test_only_a_new_fault_refuses_an_upgrade(project, monkeypatch, has_box):
    with_faults(monkeypatch, {("a", "1.0.0"): ["input"], ("a", "2.0.0"): ["input"], ("b", "2.0.0"): ["context"]})
    if not has_box:
        project.pibox("down")
        monkeypatch.setattr("pibox.targets.container.target.ContainerTarget.current", lambda *_: (None, False))
    error = project.json("upgrade", *BOTH, status=1)["error"]
    assert "b: context threw" in error["message"] and "a:" not in error["message"] and "--keep-going" in error["hint"]
    assert versions(project) == {"a": "1.0.0", "b": "1.0.0"}
    answer = project.json("upgrade", "--keep-going", *BOTH)
    assert answer["failed"] == {"b": {"version": "2.0.0", "reason": "context threw"}}
    assert versions(project) == {"a": "2.0.0", "b": "1.0.0"}


def test_if_everything_is_held_back_nothing_changes(project, monkeypatch):
    with_faults(monkeypatch, {(name, "2.0.0"): ["input"] for name in "ab"})
    box = project.box
    said = project.pibox("upgrade", "--keep-going", *BOTH).stdout
    assert said.splitlines() == ["Held back a 2.0.0: input threw", "Held back b 2.0.0: input threw"]
    assert project.box is box and project.json("upgrade", "--undo", status=1)["error"]["code"] == "nothing-to-undo"


def test_a_check_that_fails_anyway_blames_no_package(project, monkeypatch):
    failed = {"id": "config.custom", "subject": "my check", "status": "fail", "message": "no"}
    monkeypatch.setattr(rehearsal, "verify", lambda *_, **__: VerifyReport([failed], [], [], []))
    message = project.json("upgrade", "--keep-going", *BOTH, status=1)["error"]["message"]
    assert message == "The checks fail even without the new versions.\n  my check: no"


def test_a_version_that_cannot_be_locked_is_held_back(project, monkeypatch):
    resolved, gone = project.engine._resolved, {"error": {"code": "ETARGET", "message": "no such dependency"}}
    monkeypatch.setattr(
        project.engine, "_resolved", lambda: {k: gone if k == "a" else v for k, v in resolved().items()}
    )
    assert "--keep-going" in project.json("upgrade", *BOTH, status=1)["error"]["hint"]
    assert "no such dependency" in project.json("upgrade", "--keep-going", *BOTH)["failed"]["a"]["reason"]
    assert versions(project) == {"a": "1.0.0", "b": "2.0.0"}


def test_undo_restores_the_lock_and_the_box_and_does_not_toggle(project):
    lock, image = project.lock.read_bytes(), project.box["Image"]
    project.pibox("upgrade", *BOTH)
    assert project.box["Image"] != image
    for changed in (["a", "b"], []):
        assert project.json("upgrade", "--undo")["changed"] == changed
        assert (project.lock.read_bytes(), project.box["Image"]) == (lock, image)
    assert "cannot be used together" in project.pibox("upgrade", "--undo", "--check", status=2).stderr


def test_undo_leaves_a_pin_that_has_moved_since(project):
    project.pibox("upgrade", *BOTH)
    project.engine.newest_version = "3.0.0"
    project.pibox("lock", "--package", "b")
    assert project.json("upgrade", "--undo")["left_alone"] == ["b"]
    assert versions(project) == {"a": "1.0.0", "b": "3.0.0"}


def test_personal_packages_move_in_every_project_and_move_back(project):
    project.engine.newest_version = "1.0.0"
    assert "no package from your personal config" in project.pibox("upgrade", "--personal", status=2).stderr
    write_files(project.home, {".config/pibox/pibox.toml": declare("mine", source="npm:mine")})
    other, pinned = (project.neighbour(name).configure("") for name in ("other", "pinned"))
    write_files(pinned.root, {"pibox.local.toml": declare("mine", source="npm:mine@1")})
    for each in (project, other, pinned):
        each.pibox("up")
    lock, project.engine.newest_version = project.lock.read_bytes(), "2.0.0"
    assert project.json("upgrade", "--personal", "--check")["other_projects"] == 1
    assert versions(other) == {"mine": "1.0.0"}
    project.pibox("upgrade", "--personal")
    assert [versions(each)["mine"] for each in (project, other, pinned)] == ["2.0.0", "2.0.0", "1.0.0"]
    assert project.lock.read_bytes() == lock and other.json("status")["stale"]
    project.pibox("upgrade", "--undo")
    assert [versions(each)["mine"] for each in (project, other)] == ["1.0.0", "1.0.0"]


def test_new_dependencies_and_install_scripts_are_listed(project, monkeypatch):
    lock = json.loads(project.lock.read_text())
    lock["packages"]["a"]["tree"] = {"node_modules/known": {"version": "1.0.0"}}
    project.lock.write_text(json.dumps(lock))
    tree = {
        "node_modules/known": {"version": "2.0.0"},
        "node_modules/new": {"version": "0.1.0", "hasInstallScript": True},
    }
    resolved, more = project.engine._resolved, {"tree": tree, "changelog": "## 2.0.0\nNew\x1b[2J.\n## 1.0.0\nOld."}
    monkeypatch.setattr(project.engine, "_resolved", lambda: {name: each | more for name, each in resolved().items()})
    done = project.pibox("upgrade", "--check", "--package", "a")
    assert (
        "    New dependencies: new@0.1.0\n    New install scripts: new\n    Changelog:\n      ## 2.0.0\n" in done.stdout
    )
    assert "Old." not in done.stdout and "\x1b" not in done.stdout


@pytest.mark.parametrize("heading", ["## [{}] - 2026-01-02", "# v{}", "### [{}](https://example.com/1.2.3...x)"])
def test_a_changelog_is_cut_to_the_versions_in_between(heading):
    text = "# Changes\n## Unreleased\n" + "".join(
        f"{heading.format(each)}\n### Fixed\nin {each}\n" for each in ("1.11.0", "1.10.0", "1.9.1", "1.9.0")
    )
    found = entries_since(text, Pin(source="", version="1.9.0"), Pin(source="", version="1.10.0"))
    assert [line for line in found.splitlines() if line.startswith("in ")] == ["in 1.10.0", "in 1.9.1"]


def test_a_source_that_loses_its_version_moves_only_with_an_upgrade_which_can_be_undone(world):
    project = world.project.configure(declare("a", source="npm:a@1.0.0"))
    project.pibox("up")
    world.engine.newest_version = "2.0.0"
    project.configure(declare("a", source="npm:a")).pibox("upgrade", "--package", "a")
    assert versions(project) == {"a": "2.0.0"}
    project.pibox("upgrade", "--undo")
    assert versions(project) == {"a": "1.0.0"}
    assert "a stays at 1.0.0" in project.configure(declare("a", source="npm:a@>=1")).pibox("up").stderr
    assert versions(project.configure(declare("a", source="npm:a@latest"))) == {"a": "2.0.0"}


def test_nor_does_another_project_move_when_a_personal_source_loses_its_version(world):
    project, other = world.project, world.project.neighbour("other").configure("")
    personal = project.home / ".config/pibox"
    write_files(personal, {"pibox.toml": declare("a", source="npm:a@1.0.0")})
    assert versions(project) == versions(other) == {"a": "1.0.0"}
    world.engine.newest_version = "2.0.0"
    write_files(personal, {"pibox.toml": declare("a", source="npm:a")})
    project.pibox("upgrade", "--package", "a")
    assert (versions(project), versions(other)) == ({"a": "2.0.0"}, {"a": "1.0.0"})
