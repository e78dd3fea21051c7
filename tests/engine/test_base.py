"""A base image from a registry, as the default one is."""

import json

import pytest

from tests.support.project import docker

pytestmark = pytest.mark.matrix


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


def test_a_base_that_was_only_built_here_is_not_pinned_and_a_rebuild_is_followed(project, base):
    def edition_of_a_build():
        done = project.pibox("build", "--json")
        assert json.loads(project.lock.read_text()).get("base") is None
        return docker("inspect", "--format={{.Config.Labels.edition}}", json.loads(done.stdout)["image"]["id"])

    del project.env["PIBOX_BASE"]
    project.configure(f'[image]\nbase = "{base}"\n')
    for edition in ("first", "second"):
        docker("build", f"--tag={base}", "-", input=f"FROM pibox:bootstrap\nLABEL edition={edition}\n")
        assert edition_of_a_build() == edition
    assert "No registry" not in project.pibox("build").stderr, "the registry is not asked at each command"

    docker("push", base)
    project.pibox("lock", "--update")
    assert docker("inspect", "--format={{json .RepoDigests}}", base).count(
        json.loads(project.lock.read_text())["base"]["digest"]
    )
