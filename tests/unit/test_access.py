"""What a box and its helpers can reach follows the config, also while the box is busy."""

import errno
import json
import os
import re
import shutil

import pytest

from pibox.project.trust import as_approved
from pibox.project.workspace import find_workspace
from pibox.targets.container import confinement
from pibox.targets.container.helper import KEPT_VARIABLES, READ_BY_THE_LOADER
from pibox.targets.container.lookup import find_box
from tests.support.packages import declare
from tests.support.project import write_files

DATA = "[box]\nmounts = ['~/data:/data']"
TAKEN_AWAY = {
    "a mount": (DATA, "", "still has .*/data mounted at /data"),
    "writing": (DATA, "[box]\nmounts = ['~/data:/data:ro']", "can still write /data"),
    "another source": (DATA, "[box]\nmounts = ['~/other:/data']", "still has .*/data mounted"),
    "a mount in the workspace": ("[box]\nmounts = ['~/data:ROOT/in']", "", "still has .*/data mounted at .*/in"),
    "a volume": ("[box]\nmounts = ['theirs:/data']", "", "still has theirs mounted"),
    "a shared home": ("[box]\nvolume = 'shared'", "", "still has shared mounted at /home/developer"),
    "the network": ("", "[box]\nnetwork = 'none'", "still on the network bridge"),
    "the host's network": ("[box]\nnetwork = 'host'", "", "still on the network host"),
    "a GPU": ("[box]\ngpus = 'all'", "", "still has a GPU"),
    "the SSH keys": ("[ssh]\nkeys = 'mount'\ndir = '~/data'", "", "still has .*/data mounted"),
}


def busy_with(fake, config):
    write_files(fake.home, {"data/file": "", "other/file": ""})
    fake.local(config.replace("ROOT", str(fake.root))).pibox("up")
    fake.engine.work[fake.box["Id"]] = "sleep 600"


def reasons(fake):
    return [
        line.removeprefix("because").strip() for line in fake.pibox("status").stdout.splitlines() if "because" in line
    ]


@pytest.mark.parametrize(("before", "after", "words"), TAKEN_AWAY.values(), ids=TAKEN_AWAY)
def test_a_busy_box_with_access_that_was_taken_away_runs_no_new_command(fake, before, after, words):
    busy_with(fake, before)
    error = fake.local(after).json("up", status=1)["error"]
    assert error["code"] == "access-withdrawn" and re.search(words, error["message"]) and fake.engine.events == []
    fake.pibox("exec", "true", status=125)
    assert any(re.search(words, reason) for reason in reasons(fake))
    assert not fake.json("recreate")["stale"] and reasons(fake) == []


def test_a_busy_box_that_only_lacks_something_is_kept(fake):
    busy_with(fake, DATA + "\nnetwork = 'none'\nprivate = ['build']")
    assert fake.local("[box]\nmounts = ['~/data:/data', '~/other:/other']").json("up")["stale"]
    assert reasons(fake) == ["The box is not on the network bridge.", "/other is not mounted."]
    assert fake.local("").json("up", status=1)["error"]["code"] == "access-withdrawn"


def test_a_box_of_another_version_is_out_of_date_and_its_data_can_be_reached(fake):
    busy_with(fake, "")
    labels = fake.box["Config"]["Labels"]
    del labels["dev.pibox.protocol"], labels["dev.pibox.access"]
    labels["dev.pibox.spec"] = "as that version worked it out"
    (find_workspace().box_state / "up-cache.json").unlink()
    assert reasons(fake) == ["Another version of pibox has started this box."]
    for command, status in (("up", 1), ("verify", 3)):
        assert fake.json(command, status=status)["error"]["code"] == "box-stale"
    for command in ("backup", "usage", "doctor"):
        fake.pibox(command)
    fake.engine.work.clear()
    assert not fake.json("up")["stale"] and "dev.pibox.protocol" in fake.box["Config"]["Labels"]


def test_a_refused_box_still_loses_its_ports_and_its_allowed_hosts(fake):
    busy_with(fake, DATA + "\nhost_ports = [5432]\n[seal]\nallow = ['a.test', 'b.test']")
    fake.local("[seal]\nallow = ['a.test']")
    project = as_approved(find_workspace())
    assert len(confinement.sidecar_differences(project, find_box(project.workspace))) == 2
    fake.pibox("up", status=1)
    assert fake.engine.container(f"{fake.container}-outer") is None
    assert fake.engine.container(f"{fake.container}-gateway")["Loaded"]["allowed"] == "a.test\n"
    assert confinement.sidecar_differences(project, find_box(project.workspace)) == []


def test_a_busy_box_loses_its_gateway_when_the_seal_gives_way_to_no_network(fake):
    busy_with(fake, "[seal]\nallow = ['a.test']")
    fake.local("[box]\nnetwork = 'none'").pibox("up")
    assert fake.engine.container(f"{fake.container}-gateway") is None


def test_a_busy_box_loses_the_ssh_config_and_its_open_connections(fake):
    write_files(fake.home, {"hosts.conf": "Host nas\n"})
    busy_with(fake, "[ssh]\ninclude = ['~/hosts.conf']")
    assert list(fake.home.glob(".local/**/hosts.conf"))
    fake.local("").pibox("up")
    assert not list(fake.home.glob(".local/**/hosts.conf"))
    assert any("-O stop" in command[-1] for command in fake.machine.commands)


def test_a_mounted_file_that_was_replaced_by_a_rename_replaces_the_box(fake):
    busy_with(fake, "[box]\nmounts = ['~/data/file:/file']")
    write_files(fake.home, {"data/new": "new"})
    (fake.home / "data/new").replace(fake.home / "data/file")
    assert fake.json("up")["stale"] and "was replaced, and the box still sees the old one" in reasons(fake)[0]
    before = fake.engine.work.popitem()[0]
    assert fake.json("up")["container"]["id"] != before


def test_a_helper_gets_the_masks_of_the_box_and_none_of_its_variables(world):
    project, variables = world.project, "PYTHONPATH = 'planted'\nPI_CODING_AGENT_DIR = '~/pi'\n"
    config = f"[box]\nhide = ['deep/.env']\nprivate = ['build']\n[box.env]\n{variables}{declare('x', source='npm:x')}"
    project.configure(config, {"deep/.env": "KEY=1", "../other-pi/settings.json": "{}"}).pibox("trust", "up")
    world.engine.newest_version = "2.0.0"
    project.pibox("upgrade", "--package", "x", "down", "import", "../other-pi", "up", "--dry-run", "backup", "usage")
    helpers = [each for each in world.engine.created if each["Name"].startswith("/pibox-helper-")]
    with_workspace = [each for each in helpers if str(project.root) in json.dumps(each["Mounts"])]
    assert 0 < len(with_workspace) < len(helpers)
    for helper in helpers:
        assert {line.partition("=")[0] for line in helper["Config"]["Env"]} <= {*KEPT_VARIABLES, *READ_BY_THE_LOADER}
    for helper in with_workspace:
        sources = {each["Destination"]: each["Source"] for each in helper["Mounts"] if not each["RW"]}
        assert sources[f"{project.root}/deep/.env"].endswith("/empty/file") and str(project.root) in sources
        assert sources[f"{project.root}/build"].endswith("/empty/folder")
        assert "PI_CODING_AGENT_DIR=~/pi" in helper["Config"]["Env"]


@pytest.mark.parametrize("command", ["up", "upgrade", "recreate", "recreate --fresh-home"])
def test_a_box_whose_worktree_is_gone_never_starts_on_the_main_folder(world, command):
    project = world.project
    place = find_workspace()._replace(box="fix").worktree_place
    place.mkdir(parents=True)
    project.pibox("up", "--box", "fix")
    place.rmdir()
    assert "is gone" in project.pibox(*command.split(), "--box", "fix", status=1).stderr
    assert world.engine.events == []


def test_the_private_folders_of_a_named_box_are_listed_and_can_be_deleted(fake):
    fake.configure("[box]\nprivate = ['build']").pibox("up", "up", "--box", "review")
    assert "pibox down --box review --private" in fake.pibox("down", "--box", "review").stdout
    listed = [each["name"] for each in fake.json("list")["other"] if each["kind"] == "private folder"]
    assert len(listed) == 2 and {*listed} == {name for name in fake.engine.volumes if "-private-" in name}
    (deleted,) = fake.json("down", "--box", "review", "--private")["volumes"]
    assert "-review-" in deleted and sum("-private-" in name for name in fake.engine.volumes) == 1


def test_the_private_folders_of_a_worktree_go_with_the_worktree(fake):
    (place := find_workspace()._replace(box="fix").worktree_place).mkdir(parents=True)
    fake.configure("[box]\nprivate = ['build']").pibox("up", "--box", "fix", "down", "--box", "fix")
    assert any("-fix-" in name for name in fake.engine.volumes)
    shutil.rmtree(place)
    fake.pibox("up")
    assert not any("-fix-" in name for name in fake.engine.volumes)


def test_a_workspace_that_the_user_cannot_open_is_not_called_gone(fake, monkeypatch):
    def stat(path, *more, **options):
        if path == str(other.root):
            raise PermissionError(errno.EACCES, "Permission denied")
        return real_stat(path, *more, **options)

    other, real_stat = fake.neighbour("other").configure(""), os.stat
    other.pibox("up")
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", stat)
        assert "If you moved" not in fake.pibox("up").stderr and "(gone)" not in fake.pibox("list").stdout
    shutil.rmtree(other.root)
    assert "(gone)" in fake.pibox("list").stdout


def test_list_says_why_a_size_is_missing(fake):
    assert "did not report" not in fake.pibox("list").stdout
    fake.pibox("up")
    assert "did not report" in fake.pibox("list").stdout


@pytest.mark.parametrize("flags", [[], ["--follow"]])
def test_the_log_of_a_box_cannot_drive_the_terminal(fake, flags):
    fake.pibox("up")
    fake.engine.log = "one\x1b]0;title\x07 \x1b[2J\x1b[31mtwo\x1b]52;c;AAAA\x1b\\\x9b\r\n"
    assert fake.pibox("logs", *flags).stdout == "one two\n"


def test_a_gateway_is_kept_for_one_more_host_and_replaced_for_one_less(fake):
    def gateway_after(hosts):
        fake.local(f"[seal]\nallow = {hosts}").pibox("up")
        found = fake.engine.container(f"{fake.container}-gateway")
        assert found["Loaded"]["allowed"].split() == hosts
        return found["Id"]

    assert gateway_after(["a.test"]) == gateway_after(["a.test", "b.test"]) != gateway_after(["b.test"])
