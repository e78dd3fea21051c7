"""The tests' engine passing for Docker Desktop, with the workspace on a disk that ignores case as a Mac's does."""

import json
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest

from pibox.image import bootstrap
from tests.support.packages import KIT, declare, simple, tool
from tests.support.ports import COUNTING, ask, web_server
from tests.support.project import FIXTURES, docker, findings, package, run, write_files
from tests.support.servers import eventually, free_port
from tests.support.wrapped import wrap_docker

# Docker Desktop's DNS knows the user's machine by this name. Here that is the bridge's address.
DESKTOP = f"""
case $1 in
    system) $docker "$@" | {sys.executable} {FIXTURES}/pass_for_desktop.py; exit ;;
    run) [[ $* == *--network=container:* ]] || set -- run --add-host=host.docker.internal:host-gateway "${{@:2}}" ;;
esac
"""


@pytest.fixture
def desktop(idle):
    return wrap_docker(idle, DESKTOP)


@contextmanager
def ignoring_case(folder):
    """Replaces an empty folder with an NTFS disk. Mounting it needs root."""
    image = folder.with_suffix(".ntfs")
    run("truncate", "--size=64M", image)
    run("mkntfs", "--force", "--fast", "--quiet", image)
    run("lowntfs-3g", "-o", "ignore_case,allow_other", image, folder)
    try:
        yield
    finally:
        run("umount", "--lazy", folder)


@contextmanager
def also_named(folder, name):
    folder.with_name(name).mkdir()
    run("mount", "--bind", folder, folder.with_name(name))
    try:
        yield
    finally:
        run("umount", "--lazy", folder.with_name(name))


@pytest.fixture
def mac(project):
    """This disk lists names in lower case, unlike a Mac's, so the package has no SKILL.md or the like."""
    project.lock.unlink()
    with ignoring_case(project.root):
        project.with_pi_locked().configure(declare("pi-fork"), simple("pi-fork", tool("fork")))
        yield wrap_docker(project, DESKTOP)
        project.remove()


def test_the_main_job_on_a_disk_that_ignores_case(mac):
    run("git", "init", mac.root)
    write_files(mac.root, {".env": "hunter2", "secrets/key": "hunter2"})
    answer = mac.local('[box]\nprivate = ["node_modules"]\n').json("setup")
    assert {check["status"] for check in answer["checks"]} == {"pass"}
    assert package(answer, "pi-fork")["tools"] == ["fork"]
    assert mac.pibox("exec", "--", "cat", ".ENV").stdout == "hunter2"
    write_files(mac.root, {".env.production": "hunter2"})
    mac.local('[box]\nhide = [".env.production"]\n')
    assert "too many spellings" in mac.json("up", status=2)["error"]["message"]
    assert mac.pibox("exec", "--", "cat", ".env.production", status=125).stdout == ""
    mac.local('[box]\nhide = [".env", "secrets/key"]\n')
    read = "cat .env .ENV .eNv SECRETS/Key secrets/KEY"
    assert mac.pibox("exec", "--", "sh", "-ec", read).stdout == "" and not mac.json("status")["stale"]
    write_files(mac.root, {"saved": "hunter2"})
    (mac.root / "saved").replace(mac.root / ".env")
    eventually(lambda: mac.sh(f"cd {mac.root}; {read}") == "")

    before = mac.local('[box]\nhide = ["secrets"]\n').json("up")
    assert before["notes"] == []
    mac.pibox("exec", "--", "sh", "-c", "! cat SECRETS/key && ! touch .GIT/HOOKS/pre-commit")
    assert not mac.json("status")["stale"] and mac.json("up")["container"] == before["container"]
    assert ("seal.hidden", "seal") in findings(mac.json("verify"), "pass")


def test_a_disk_that_gives_each_spelling_a_folder_of_its_own(idle):
    """File sharing that goes by path does so. Here a bind mount is the second spelling."""
    run("git", "init", idle.root)
    write_files(idle.root, {"secrets/key": "hunter2"})
    with also_named(idle.root / ".git/hooks", "HOOKS"), also_named(idle.root / "secrets", "SECRETS"):
        assert "can write git's hooks" in " ".join(idle.json("up")["notes"])
        idle.local('[box]\nhide = ["secrets"]\n')
        assert idle.json("up", status=1)["error"]["code"] == "not-hidden"
        assert idle.pibox("exec", "--", "cat", "SECRETS/key", status=125).stdout == ""


def test_verify_tries_another_spelling_of_a_hidden_path(mac):
    """In a container that has the mask, as one from an earlier pibox does."""
    write_files(mac.root, {".env": "hunter2"})
    write_files(mac.home, {"empty": ""})
    mounts = [f"--volume={mac.root}:{mac.root}", f"--volume={mac.home}/empty:{mac.root}/.env:ro"]
    name, image = f"{mac.container}-masked", mac.json("build")["image"]["tag"]
    docker("run", "--detach", f"--name={name}", f"--workdir={mac.root}", *mounts, image, "sleep", "600")
    eventually(lambda: docker("exec", name, "ls", "/dev/shm/pibox/ready", status=None))
    mac.local('[box]\nhide = [".env"]\n')
    failed = findings(mac.json("verify", "--container", name, status=1), "fail")
    assert f"can read {mac.root}/.env as " in failed["seal.hidden", "seal"]


def test_ports_through_the_virtual_machine(desktop, gateway):
    first, second = free_port(), free_port()
    with web_server("the model", gateway) as model:
        config = f'[box]\nports = ["{first}:8080", "{second}:8081"]\nhost_ports = [{model.server_port}]\n'
        with socket.create_server(("127.0.0.1", second)):
            assert f"{second} is in use" in desktop.local(config).json("up", status=1)["error"]["message"]
            assert set(findings(desktop.json("verify", status=1), "fail")) == {("system.ports", "system")}
            docker("exec", "--detach", desktop.container, "sh", "-c", COUNTING.format(8080))
            eventually(lambda: ask(first) == "5")
        assert desktop.json("up")["problems"] == []
        notes = desktop.json("up", "--box", "other")["notes"]
        assert all(f"Port {port} is in use" in " ".join(notes) for port in (first, second))
        fetch = ["curl", "-s", f"http://localhost:{model.server_port}"]
        assert desktop.pibox("exec", "--box", "other", "--", *fetch).stdout == "the model"

    networks = json.loads(docker("inspect", f"{desktop.container}-outer"))[0]["NetworkSettings"]["Networks"]
    [(name, relay)] = networks.items()
    reach = ["timeout", "3", "bash", "-c", f": </dev/tcp/{relay['IPAddress']}/{first}"]
    assert name != "bridge"
    docker("run", "--rm", f"--network={name}", bootstrap.NAME, *reach)  # which shows that this test can connect
    assert run("docker", "run", "--rm", bootstrap.NAME, *reach, status=None).returncode
    assert desktop.pibox("exec", "--box", "other", "--", *reach, status=None).returncode

    desktop.pibox("down")
    assert docker("network", "ls", "--quiet", f"--filter=name={name}") == ""
    other = desktop.json("up", "--box", "other")
    docker("exec", "--detach", other["container"]["name"], "sh", "-c", COUNTING.format(8080))
    assert other["notes"] == [] and eventually(lambda: ask(first) == "5")


def test_ports_on_the_host_network_are_named(desktop):
    desktop.local(f'[box]\nnetwork = "host"\nports = [{free_port()}]\n')
    assert "Enable host networking" in " ".join(desktop.json("up")["notes"])
    assert "Enable host networking" in findings(desktop.json("verify"), "warn")["system.ports", "system"]


@pytest.mark.parametrize("passes_for_desktop", [True, False])
def test_an_engine_that_drops_a_nested_mount(idle, passes_for_desktop):
    """On another engine pibox finds out with the second box, since only Docker Desktop is known for it."""
    hooks, dropping = f"{idle.root}/.git/hooks", idle.home / "dropping"
    drop = f"""
    if [ "$1" = create ] && [ -e {dropping} ]; then
        id=$($docker "$@") || exit
        (
            while pid=$($docker inspect --format '{{{{.State.Pid}}}}' "$id") && [ "$pid" = 0 ]; do sleep 0.05; done
            sleep 1; nsenter --target "$pid" --mount umount {hooks}
        ) >/dev/null 2>&1 &
        echo "$id"; exit
    fi"""
    run("git", "init", idle.root)
    dropping.touch()
    wrap_docker(idle, (DESKTOP if passes_for_desktop else "") + drop)
    if not passes_for_desktop:
        idle.pibox("up", status=None)
        eventually(lambda: hooks not in idle.sh("cat /proc/self/mountinfo"))
    error = idle.json("up", status=1)["error"]
    assert error["code"] == "mounts-dropped" and hooks in error["message"] and "Docker VMM" in error["hint"]
    container = idle.json("status")["container"]
    assert "Docker VMM" in idle.pibox("exec", "--", "touch", "ran", status=125).stderr
    assert idle.json("status")["container"] == container and not (idle.root / "ran").exists()
    dropping.unlink()
    idle.pibox("recreate")
    idle.pibox("exec", "--", "touch", f"{hooks}/x", status=1)


def test_a_proxy_on_this_machines_loopback(desktop, gateway):
    """The proxy listens on the bridge, which stands for this machine's loopback as Docker Desktop shows it."""
    with socket.create_server((gateway, 0)) as proxy:
        address = f"http://ann:hunter2@127.0.0.1:{proxy.getsockname()[1]}"
        desktop.env |= {"https_proxy": address, "PIBOX_BUILD_NETWORK": "default"}
        desktop.configure(KIT + declare("new"), simple("new", tool("new"), dependencies={"is-odd": "3.0.1"}))
        with desktop.start("lock") as locking:
            try:
                proxy.settimeout(120)
                with proxy.accept()[0] as connection:
                    assert connection.recv(7) == b"CONNECT"
                    assert "hunter2" not in subprocess.getoutput("ps -eww -o args")
            finally:
                locking.terminate()
