"""What an export refuses, and what is read from other engines' answers."""

import pytest

from pibox.traits import parse

DOCKER = {"ServerVersion": "28.0.0", "OperatingSystem": "Fedora", "Architecture": "aarch64", "Name": "laptop"}


@pytest.mark.parametrize(
    ("kind", "text", "key"),
    [
        *((kind, "[seal]", "seal") for kind in ("compose", "devcontainer", "kubernetes")),
        ("compose", '[box]\nhide = [".env"]', "box.hide"),
        ("compose", '[ssh]\nkeys = "agent"', "ssh"),
        ("devcontainer", '[box]\nenv.A = "${localEnv:SECRET}"', "box.env"),
        ("kubernetes", '[box]\nmounts = ["cache:/cache"]', "box.mounts"),
        ("kubernetes", '[box]\ngpus = "all"', "box.gpus"),
    ],
)
def test_an_export_refuses_what_it_cannot_honour(project, kind, text, key):
    project.configure(text).pibox("trust")
    done = project.pibox("export", kind, status=2)
    assert f": {key} " in done.stderr and done.stdout == ""


def test_on_rootless_docker_the_user_is_root_and_selinux_relabels_nothing():
    found = parse(DOCKER | {"SecurityOptions": ["name=seccomp,profile=builtin", "name=rootless", "name=selinux"]})
    assert (found.ids, found.architecture, found.host_in_a_vm) == ((0, 0), "arm64", None)
    assert found.options() == ["--user=0:0", "--security-opt=label=disable"]


@pytest.mark.parametrize(
    "sign", [{"OperatingSystem": "Docker Desktop"}, {"OperatingSystem": "OrbStack"}, {"Name": "colima"}]
)
def test_an_engine_in_a_virtual_machine_is_recognised(sign):
    assert parse(DOCKER | sign).host_in_a_vm == "host.docker.internal"
