"""What `uninstall` deletes and keeps on this machine. tests/engine/test_engines.py has it on real engines."""

import os
import shutil
import tarfile

import pytest

from pibox.project.workspace import Workspace
from tests.support.in_process import OnFakeMachine
from tests.support.project import write_files

CONFIG = """
[box]
private = ["build"]
[services.db]
image = "postgres"
data = "/data"
ready = "true"
"""


def start(project, config=CONFIG, *flags):
    """Returns the volumes that it adds. Each has a file with its own name in it."""
    project.machine.ids, project.env["PIBOX_ENGINE"] = (os.getuid(), os.getgid()), "docker"
    before = set(project.engine.volumes)
    project.configure(config).pibox("trust")
    project.pibox("up", *flags)
    for name in (new := set(project.engine.volumes) - before):
        write_files(project.engine.folder_of(name), {"mark": name})
    return new


def backed_up(project):
    marks = set()
    for file in project.home.rglob("*.tar"):
        with tarfile.open(file) as tar:
            marks |= {tar.extractfile(name).read().decode() for name in tar.getnames() if name.endswith("mark")}
    return marks


def precious(volumes):
    return {name for name in volumes if name.endswith(("-home", "-data-db")) or name == "shared"}


def containers(project):
    return {each["Name"].lstrip("/") for each in project.engine.containers}


def states(project):
    return [each.name for each in project.home.glob(".local/state/pibox/workspaces/*")]


def test_all_of_one_project_goes_after_a_backup_and_its_neighbour_stays(fake):
    theirs = start(neighbour := fake.neighbour("project-next"))
    running = containers(fake)
    own = start(fake) | start(fake, CONFIG, "--box", "side") | start(fake, CONFIG, "--box", "old")
    fake.pibox("down", "--box", "old")
    files, planned = sorted(fake.root.rglob("*")), fake.json("uninstall", "--dry-run")
    assert not planned["removed"] and fake.box and not backed_up(fake)
    assert "--yes" in fake.json("uninstall", status=2)["error"]["hint"] and fake.box

    done = fake.json("uninstall", "--yes")
    assert done["removed"] and done["changes"] == planned["changes"] and done["backup"] == done["backups"][0]
    assert all(name in str(done["changes"]) for name in own if "-relay" not in name)
    assert (set(fake.engine.volumes), containers(fake), states(fake)) == (theirs, running, [neighbour.container])
    assert backed_up(fake) == precious(own) and len(precious(own)) == 4
    assert sorted(fake.root.rglob("*")) == files
    assert fake.pibox("uninstall").stdout == "There is nothing to uninstall.\n"

    fake.pibox("restore", done["backup"]["file"])
    assert (fake.engine.folder_of(fake.volume) / "mark").read_text() == fake.volume


def test_the_data_of_a_runs_service_is_not_taken_for_a_named_boxs(fake):
    start(fake)
    run = Workspace(fake.root, None).for_run("one.0c4e").name
    fake.engine.volumes[f"{run}-data-db"] = {"Name": f"{run}-data-db", "Labels": {"dev.pibox.service-data": run}}
    assert run not in str(fake.json("uninstall", "--dry-run")["changes"])


def test_a_busy_box_is_never_ended(fake):
    volumes = start(fake) | start(fake, CONFIG, "--box", "side")
    side = fake.json("status", "--box", "side")["container"]["id"]
    fake.engine.work[side], running = "pi", containers(fake)
    for flags in ([], ["--all"]):
        assert "pibox down --box side" in fake.json("uninstall", "--yes", *flags, status=1)["error"]["hint"]
    assert (set(fake.engine.volumes), containers(fake)) == (volumes, running)


def test_a_volume_that_projects_share_goes_only_with_all_of_them(fake):
    config = CONFIG.replace("[box]", '[box]\nvolume = "shared"')
    volumes = start(fake, config) | start(fake.neighbour("other"), config)
    assert "the volume shared" in str(fake.json("uninstall", "--yes")["kept"]) and "shared" in fake.engine.volumes
    fake.json("uninstall", "--all", "--yes")
    assert not fake.engine.volumes and backed_up(fake) == precious(volumes)


def test_all_takes_a_project_whose_folder_is_gone_and_names_another_users(fake, tmp_path):
    theirs = start(OnFakeMachine(tmp_path / "someone", fake.machine).with_pi_locked())
    running = containers(fake)
    own = start(fake) | start(gone := fake.neighbour("gone"))
    shutil.rmtree(gone.root)
    write_files(fake.home, {".config/pibox/pibox.toml": "", ".cache/pibox/prices.json": "{}"})
    kept = " ".join(fake.json("uninstall", "--all", "--yes", cwd=fake.home)["kept"])
    assert (set(fake.engine.volumes), containers(fake), backed_up(fake)) == (theirs, running, precious(own))
    assert all(name in kept for name in theirs | running)
    left = {str(file.parent.relative_to(fake.home)) for file in fake.home.rglob("*") if file.is_file()}
    assert left == {".config/pibox", ".local/share/pibox/backups"} and all(f"~/{each}" in kept for each in left)


@pytest.mark.matrix
def test_after_a_kill_at_any_step_nothing_is_lost_and_a_second_run_finishes(world):
    project = world.project
    volumes = start(project) | start(project, CONFIG, "--box", "side")
    kills = world.kills("uninstall", "--yes")
    assert world.last.returncode == 0 and len(kills) > 20
    for state in list(kills.values())[::3]:
        world.go_back_to(state)
        project.pibox("uninstall", "--yes")
        assert (list(project.engine.volumes), containers(project), states(project)) == ([], set(), [])
        assert backed_up(project) == precious(volumes)
