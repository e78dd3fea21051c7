"""pibox deletes only what has both its name and its label."""

import time

from pibox.image import bootstrap
from tests.support.bystanders import EMPTY_TAR
from tests.support.project import docker


def test_containers_with_its_names_and_without_its_labels_stay(idle):
    names = [idle.container + ending for ending in ("", "-next", "-relay", "-outer", "-inner", "-gateway")]
    for name in names:
        docker("create", f"--name={name}", bootstrap.NAME, "true")
    for command in (["up"], ["recreate"], ["down"], ["down", "--volume"], ["recreate", "--fresh-home"]):
        assert idle.json(*command, status=1)["error"]["code"] == "name-taken"
    docker("rename", names[0], f"{names[0]}-theirs")
    idle.pibox("down")
    assert "already in use" in idle.json("up", status=1)["error"]["message"]
    docker("rename", names[1], f"{names[1]}-theirs")
    idle.pibox("up")
    idle.pibox("recreate")
    idle.pibox("down", "--volume")
    assert len(docker("ps", "--all", "--quiet", f"--filter=name={idle.container}").split()) == len(names)


def test_a_volume_that_pibox_did_not_create_stays(idle):
    theirs = [f"{idle.container}-{ending}" for ending in ("data", "relay", "private-0123abcd")]
    for name in theirs:
        docker("volume", "create", name)
    idle.local(f'[box]\nvolume = "{theirs[0]}"\nprivate = ["build"]\n').pibox("up")
    done = idle.pibox("down", "--volume", "--snapshots")
    assert f"docker volume rm {theirs[0]}" in done.stderr and "lacks pibox's label" in done.stderr
    assert sorted(docker("volume", "ls", "--quiet", f"--filter=name={idle.container}").split()) == sorted(theirs)


def test_prune_would_remove_an_abandoned_build_and_no_running_one(project):
    tags = [f"pibox:building-{int(time.time()) - age}-0123abcd" for age in (2 * 86400, 60, 3 * 86400)]
    for tag, label in zip(tags, ["dev.pibox.image=1", "dev.pibox.image=2", "other=1"], strict=True):
        docker("import", f"--change=LABEL {label}", "-", tag, input=EMPTY_TAR)
    try:
        listed = project.configure("").json("prune", "--dry-run")["images"]
        assert [tag for tag in tags if tag in listed] == tags[:1]
    finally:
        docker("rmi", *tags)
