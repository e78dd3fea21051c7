"""A base image from a registry, as the default one is."""

import json

import pytest

from tests.support.project import docker


@pytest.fixture
def base(image_registry):
    return f"{image_registry}/base:stable"


def publish(name, edition):
    """Leaves no copy on the engine."""
    docker("build", f"--tag={name}", "-", input=f"FROM pibox:bootstrap\nLABEL edition={edition}\n")
    docker("push", name)
    docker("rmi", name)


def test_the_base_stays_at_its_digest_until_the_lock_is_updated(project, base):
    def pinned():
        return json.loads(project.lock.read_text()).get("base")

    publish(base, "first")
    project.configure(f'[image]\nbase = "{base}"\n').pibox("lock")
    assert pinned() is None, "PIBOX_BASE is one person's, and is not pinned"
    del project.env["PIBOX_BASE"]
    project.pibox("lock")
    first = pinned()
    assert first["image"] == base

    publish(base, "second")
    docker("rmi", f"{base.removesuffix(':stable')}@{first['digest']}", status=None)  # as on a teammate's machine
    image = project.json("build", "--locked")["image"]["id"]
    assert docker("inspect", "--format={{.Config.Labels.edition}}", image) == "first" and pinned() == first
    assert project.json("lock", "--package", "image.base")["changed"] and pinned()["digest"] != first["digest"]
    project.configure('[image]\nbase = "another"\n')
    assert "the base image" in project.pibox("build", "--locked", status=1).stderr
