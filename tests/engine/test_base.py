"""A base image from a registry, as the default one is."""

import json
import socket
import subprocess

import pytest

from tests.support.project import docker
from tests.support.servers import eventually, free_port


@pytest.fixture
def base(tmp_path):
    port = free_port()
    config = {"version": "0.1", "storage": {"filesystem": {"rootdirectory": str(tmp_path / "store")}}}
    (tmp_path / "registry.yml").write_text(json.dumps(config | {"http": {"addr": f"127.0.0.1:{port}"}}))

    def listens():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(["docker-registry", "serve", tmp_path / "registry.yml"], **quiet) as registry:
        try:
            eventually(listens)
            yield f"127.0.0.1:{port}/base:stable"
        finally:
            registry.terminate()
            repository = f"127.0.0.1:{port}/base"
            for digest in docker("images", "--digests", "--format={{.Digest}}", repository).split():
                docker("rmi", f"{repository}:stable", f"{repository}@{digest}", status=None)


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
