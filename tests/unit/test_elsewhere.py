"""What an export refuses, and what is read from other engines' answers."""

import logging

import pytest

from pibox.core import install_hints
from pibox.image import builder
from pibox.system.engine import Engine
from pibox.system.engine.objects import parse
from pibox.system.engine.spec import ContainerSpec
from pibox.system.machine import Machine
from pibox.targets.box.mounts import other_spellings
from pibox.targets.box.services import work_among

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


def engine_with(info):
    engine = Engine(Machine())
    engine.info = info
    return engine


def test_on_rootless_docker_the_user_is_root_and_selinux_relabels_nothing():
    found = parse(DOCKER | {"SecurityOptions": ["name=seccomp,profile=builtin", "name=rootless", "name=selinux"]})
    assert (engine_with(found).ids, found.architecture, found.host_in_a_vm) == ((0, 0), "arm64", None)
    assert {"--user=0:0", "--security-opt=label=disable"} <= set(ContainerSpec("image").options(found))


@pytest.mark.parametrize(
    "sign",
    [
        {"OperatingSystem": "Docker Desktop"},
        {"OperatingSystem": "OrbStack"},
        {"Name": "colima"},
        {"Name": "lima-rancher-desktop"},
        {"OperatingSystem": "Rancher Desktop WSL Distribution"},
    ],
)
def test_an_engine_in_a_virtual_machine_is_recognised(sign):
    assert parse(DOCKER | sign).host_in_a_vm == "host.docker.internal"


@pytest.mark.parametrize(
    "wrapper", ["", "/run/rosetta/rosetta {} ", "/mnt/lima-rosetta/rosetta {} ", "/usr/bin/qemu-x86_64 "]
)
def test_an_emulator_does_not_make_an_idle_box_busy(wrapper):
    rows = [
        ("10 1", "/usr/bin/tini", "tini -s -- /bin/sleep infinity"),
        ("11 10", "/bin/sleep", "/bin/sleep infinity"),
        ("12 10", "/usr/bin/tmux", "tmux -L pibox-detached-1 -u new-session -d"),
        ("13 9", "/usr/bin/sleep", "sleep 600"),
    ]
    table = [[*ids.split(), f"{wrapper.format(path)}{words}"] for ids, path, words in rows]
    assert work_among(table, init="10") == {"13": "sleep 600"}


def test_the_guard_and_the_services_that_podman_lists_too_do_not_make_a_box_busy():
    rows = [
        "1 0 python3 -c guard",
        "7 0 /bin/sleep infinity",
        "20 0 tini -s -g -- bash -c serve",
        "21 20 bash",
        "22 21 node",
    ]
    rows += ["30 0 pi", "31 1 sleep 600"]
    assert work_among([row.split(None, 2) for row in rows], init="1") == {"30": "pi", "31": "sleep 600"}


@pytest.mark.parametrize(
    ("system", "manager", "command"),
    [
        ("darwin", "apt-get", "brew install --cask docker-desktop"),
        ("linux", "apt-get", "sudo apt-get install -y docker.io"),
        ("linux", "dnf", "sudo dnf install -y moby-engine"),
        ("linux", "pacman", "sudo pacman -S --noconfirm docker"),
        ("linux", "emerge", "your system's package manager."),
    ],
)
def test_the_install_hint_fits_the_system(tmp_path, monkeypatch, system, manager, command):
    (tmp_path / manager).touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("sys.platform", system)
    assert install_hints.local_install_hint("docker").endswith(command)


def test_a_missing_engine_comes_with_that_hint(project):
    (project.home / "dnf").touch(0o755)
    error = project.configure("").json("up", status=3, env={"PATH": str(project.home), "PIBOX_ENGINE": ""})["error"]
    assert "sudo dnf install" in error["hint"] and "apt" not in error["hint"]


def test_a_proxy_on_the_loopback_address(project, monkeypatch):
    said = []
    monkeypatch.setattr(logging.getLogger(builder.__name__), "warning", lambda text, name: said.append(text % name))
    variables = {"HTTPS_PROXY": "http://a:b@localhost:3128", "http_proxy": "127.0.0.1:80", "NO_PROXY": "localhost"}
    for name, value in (variables | {"HTTP_PROXY": "http://localhost.example.com", "https_proxy": ""}).items():
        monkeypatch.setenv(name, value)
    engine = engine_with(parse(DOCKER | {"OperatingSystem": "Docker Desktop"}))
    assert builder.proxies_for_containers(engine, "default") == {
        "HTTPS_PROXY": "http://a:b@host.docker.internal:3128",
        "http_proxy": "host.docker.internal:80",
    }
    engine = engine_with(parse(DOCKER))
    assert builder.proxies_for_containers(engine, "host") == {} and said == []
    assert builder.proxies_for_containers(engine, "default") == {} and "PIBOX_BUILD_NETWORK=host" in said[0]


def test_each_name_of_a_path_is_tried_in_its_other_spellings():
    assert other_spellings("Keys/2026/é") == ["kEYS/2026/é", "Keys/2026/É", "Keys/2026/e\u0301"]
