"""What the host remembers of the last start of pi."""

import errno
import sys

import pytest

from pibox.commands.snapshots.conversation import Conversation, HelperFailed
from pibox.project.workspace import find_workspace
from pibox.targets import snapshot_state
from pibox.targets.protocol import SnapshotHelper
from pibox_entry.snapshots.scope import Scope

SCOPE = Scope("/work", "/elsewhere/.git", [], "/home", "/home/.pi/agent")


def test_a_start_that_cannot_be_recorded_counts_as_one_without_a_snapshot(project, monkeypatch):
    def on_a_full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    snapshot_state.note_start(find_workspace(), SCOPE, ["workspace"])
    monkeypatch.setattr(snapshot_state, "write_atomically", on_a_full_disk)
    snapshot_state.note_start(find_workspace(), SCOPE, [])
    assert "started without a snapshot" in project.pibox("undo", "--yes", status=2).stderr
    assert snapshot_state.last_start(find_workspace()).scope == SCOPE


def test_a_git_folder_is_remembered_after_it_has_been_destroyed(project):
    for scope in (SCOPE, SCOPE._replace(git_folder=None)):
        snapshot_state.note_start(find_workspace(), scope, ["workspace"])
    assert snapshot_state.last_start(find_workspace().for_box("review")).scope == SCOPE


def test_deleting_the_snapshots_forgets_them_for_every_box(fake):
    boxes = [find_workspace(), find_workspace().for_box("review")]
    for box in boxes:
        snapshot_state.note_start(box, SCOPE, ["workspace"])
        snapshot_state.cache_helper(box, "id", snapshot_state.Prepared(SCOPE, None))
        assert snapshot_state.last_start(box) and snapshot_state.cached_helper(box, "id")
    fake.pibox("down", "--snapshots")
    assert not any(snapshot_state.last_start(box) or snapshot_state.cached_helper(box, "id") for box in boxes)


@pytest.mark.parametrize("ending", ["print('{}')", "sys.exit('the cause')"])
@pytest.mark.usefixtures("project")
def test_a_helper_can_write_any_amount_to_stderr(ending, monkeypatch):
    monkeypatch.setattr("pibox.commands.snapshots.conversation.TIME_LIMIT", 20)
    helper = SnapshotHelper([sys.executable, "-c", f"import sys; sys.stderr.write('x' * 2**22); {ending}"], "", "")
    conversation = Conversation(helper, [], "list")
    if "print" in ending:
        assert conversation.answer() == {}
    else:
        with pytest.raises(HelperFailed, match="the cause"):
            conversation.answer()
