"""What pibox decides about box.docker. tests/engine/test_docker.py runs real containers in it."""

import json

import pytest

from pibox.project.lock import tools
from pibox.system import conda
from pibox_entry.docker_api import id_map

DOCKER = "[box]\ndocker = true\n"


@pytest.fixture(autouse=True)
def _conda_forge_has_every_tool(monkeypatch):
    monkeypatch.setattr(tools.conda, "solve", lambda requests: [{"version": "1", "packages": {}} for _ in requests])
    monkeypatch.setattr(conda, "installer", lambda _: b"")


def service(project):
    return project.engine.container(f"{project.container}-service-docker")


def mounts(container):
    return {each["Destination"]: (each.get("Name") or each["Source"], each["RW"]) for each in container["Mounts"]}


def test_the_approval_says_what_is_loosened(fake):
    message = fake.configure(DOCKER).json("up", status=2)["error"]["message"]
    assert "+ box.docker = true" in message and "user namespaces" in message and not fake.engine.containers
    assert "user namespaces" in fake.pibox("trust").stdout


def test_only_the_service_is_loosened_and_it_gets_no_variable_of_the_agents(fake):
    fake.local(DOCKER + 'env = { LD_PRELOAD = "/work/x.so", HTTPS_PROXY = "http://proxy" }').pibox("up")
    box, found = fake.box, service(fake)
    assert box["HostConfig"]["SecurityOpt"] == ["no-new-privileges"] and "device" not in box["HostConfig"]["Options"]
    assert {"no-new-privileges", "systempaths=unconfined"} < set(found["HostConfig"]["SecurityOpt"])
    assert found["HostConfig"]["CapAdd"] == ["CHOWN", "SETGID", "SETUID"]
    assert {each.partition("=")[0] for each in found["Config"]["Env"]} == {"PIBOX_UID", "PIBOX_GID", "HTTPS_PROXY"}
    assert found["ImageID"].startswith("pibox:docker-")
    assert found["HostConfig"]["NetworkMode"] == f"container:{box['Id']}"
    assert found["HostConfig"]["Options"]["pid"] == box["HostConfig"]["Options"]["pid"]
    own = mounts(found)
    assert own.pop("/var/lib/containers")[0].startswith(f"{fake.container}-private-")
    assert "/tmp" in own and own.items() <= mounts(box).items()


def test_taking_the_key_away_removes_the_service_of_a_busy_box_and_its_images_are_kept(fake):
    fake.local(DOCKER).pibox("up")
    storage = mounts(service(fake))["/var/lib/containers"][0]
    fake.engine.work[fake.box["Id"]] = "pi"
    fake.local("").pibox("up")
    assert not service(fake)
    fake.engine.work.clear()
    fake.pibox("down")
    assert [name for name in fake.engine.volumes if not name.startswith("pibox-")] == []
    assert storage in fake.engine.volumes
    fake.pibox("down", "--private")
    assert storage not in fake.engine.volumes


def test_without_the_key_there_is_no_trace_of_it(fake):
    fake.pibox("up")
    assert not service(fake) and "/tmp" not in mounts(fake.box) and "tools" not in json.loads(fake.lock.read_text())


def test_root_on_an_engine_that_is_not_rootless_is_refused(fake):
    fake.machine.ids = (0, 0)
    assert "needs a user other than root" in fake.local(DOCKER).json("up", status=2)["error"]["message"]


@pytest.mark.parametrize("kind", ["compose", "devcontainer", "kubernetes"])
def test_no_export_leaves_it_out_silently(fake, kind):
    assert "box.docker" in fake.local(DOCKER).pibox("export", kind, "--image", "example.com/box", status=2).stderr


def test_no_service_can_take_its_name(fake):
    fake.configure(DOCKER + '[services.docker]\nrun = "true"')
    assert "Choose another name" in fake.json("up", status=2)["error"]["message"]


@pytest.mark.parametrize(
    ("own", "available", "lines"),
    [
        (501, "0 0 4294967295", ["0 501 1", "1 2000000000 65536"]),
        (0, "0 1000 1\n1 100000 65536", ["0 0 1", "1 1 65536"]),  # rootless Docker
        (1000, "0 1 1000\n1000 0 1\n1001 1001 64536", ["0 1000 1", "1 1 999", "1000 1001 64536"]),  # Podman's keep-id
    ],
)
def test_the_namespace_never_gets_the_containers_root(own, available, lines):
    assert id_map(own, available).splitlines() == lines
