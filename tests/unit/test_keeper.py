"""When a box has a keeper, and what the host remembers of its checkpoints."""

import json
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from pibox.core.errors import StepFailed
from pibox.features.undo import undo
from pibox.features.undo.snapshots import SnapshotHelper
from pibox.project.workspace import find_workspace
from pibox.system.exec import Exec
from pibox.system.machine import Machine
from pibox.targets.container import keeper
from pibox_entry import pi_arguments
from pibox_entry.snapshots.scope import Scope
from pibox_entry.vendor.pi import hook_sources
from tests.support.project import write_files
from tests.support.repositories import git_in, repository

SCOPE = Scope("/work", "/elsewhere/.git", [], "/home", "/home/.pi/agent", "home", [])


def test_the_keeper_outlasts_a_recreate_and_goes_with_the_box_or_with_the_setting(fake):
    fake.pibox("up")
    first = fake.keeper
    fake.pibox("recreate")
    assert fake.keeper["Id"] == first["Id"]
    write_files(fake.root, {"pibox.local.toml": "[box]\nsnapshots = false\n"})
    fake.pibox("trust")
    fake.pibox("up")
    assert not fake.keeper
    write_files(fake.root, {"pibox.local.toml": ""})
    fake.pibox("trust")
    fake.pibox("up")
    assert fake.keeper
    fake.pibox("down")
    assert not fake.keeper


def test_the_scope_has_the_tracked_folders_of_a_repository_further_up(fake):
    write_files(fake.root, {"fixtures/node_modules/x/index.js": ""})
    git_in(repository(fake.root.parent), "add", fake.root / "fixtures")
    fake.pibox("up")
    assert keeper.remembered_scope(find_workspace()).tracked == ["fixtures/node_modules"]


def test_a_folder_that_a_mount_covers_is_left_out(fake):
    write_files(fake.root, {"data/x": ""})
    fake.local(f'[box]\nmounts = ["{fake.root}/data:{fake.root}/data:ro"]').pibox("up")
    assert keeper.remembered_scope(find_workspace()).left_out == [f"{fake.root}/data"]


def test_a_git_folder_is_remembered_after_it_has_been_destroyed(project):
    for scope in (SCOPE, SCOPE._replace(git_folder=None)):
        keeper.remember_scope(find_workspace(), scope)
    assert keeper.remembered_scope(find_workspace().for_box("review")) == SCOPE


def test_the_scope_that_the_last_release_remembered_is_read(project):
    write_files(find_workspace().box_state, {"snapshots.json": json.dumps([SCOPE[:6], ["workspace"], 1.5])})
    assert keeper.remembered_scope(find_workspace()) == SCOPE._replace(tracked=())


def test_deleting_the_checkpoints_forgets_them_for_every_box(fake):
    fake.pibox("up")
    assert keeper.remembered_scope(find_workspace().for_box("review"))
    fake.pibox("down", "--snapshots")
    assert "has no checkpoint yet" in fake.pibox("undo", "--box", "review", "--yes", status=2).stderr


@pytest.mark.parametrize("ending", ["""print('{"result": {}}')""", "sys.exit('the cause')"])
@pytest.mark.usefixtures("project")
def test_a_helper_can_write_any_amount_to_stderr(ending, monkeypatch):
    monkeypatch.setattr(undo, "TIME_LIMIT", 20)
    helper = SnapshotHelper(
        Exec(Machine(), entry=[sys.executable, "-c", f"import sys; sys.stderr.write('x' * 2**22); {ending}"]), "", ""
    )
    snapshots = SimpleNamespace(helper=lambda *_, **__: nullcontext(helper))
    monkeypatch.setattr(undo, "snapshots_of", lambda _: snapshots)
    target = SimpleNamespace(workspace=find_workspace())
    with nullcontext() if "print" in ending else pytest.raises(StepFailed, match="the cause"):
        assert undo.ask_helper(target, SCOPE, "list") == {}


def test_pi_and_pibox_agree_on_which_commands_run_no_tool():
    listed = hook_sources()["one-pi.mjs"].decode().partition("WITHOUT_TOOLS = ")[2].partition(";")[0]
    assert json.loads(listed) == [*pi_arguments.PI_COMMANDS, *pi_arguments.ONLY_PRINTING]
