"""A host with an engine of its own, and no Python."""

import json
import os
import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from devtools.engines import private_engine
from pibox.image import bootstrap
from tests.support.desktop import DesktopCases
from tests.support.hosts import UID, Host, with_hosts
from tests.support.ports import COUNTING, ask, forwarded
from tests.support.project import AGENT, ROOT, docker, package, run
from tests.support.servers import eventually
from tests.support.targets import WITH_KEY, ConvergeCases, SessionCases, Target

IS_ROOT = os.getuid() == 0


@contextmanager
def another_engine():
    """Only root can start one. For another user, the host has the tests' own."""
    if not IS_ROOT:
        yield Path(docker("context", "inspect", "--format={{.Endpoints.docker.Host}}").removeprefix("unix://"))
        return
    with private_engine() as engine:
        with subprocess.Popen(["docker", "save", bootstrap.NAME], stdout=subprocess.PIPE) as base:
            docker(f"--host=unix://{engine.socket}", "load", stdin=base.stdout)
        yield engine.socket


@pytest.fixture(scope="module")
def builder(tmp_path_factory, host_image):
    home = tmp_path_factory.mktemp("builder's home")  # at one path for the host and for its engine
    with another_engine() as socket:
        options = [f"--volume={home}:{home}", f"--volume={socket}:/var/run/docker.sock"]
        options += [f"--volume={Path(shutil.which('docker')).resolve()}:/usr/local/bin/docker:ro"]
        plugins = docker("info", "--format={{range .ClientInfo.Plugins}}{{println .Path}}{{end}}").split()
        options += [f"--volume={Path(p).resolve()}:/usr/lib/docker/cli-plugins/{Path(p).name}:ro" for p in plugins]
        prepare = f"groupadd -o -g {socket.stat().st_gid} docker && echo 'ann ALL=NOPASSWD: ALL' >/etc/sudoers.d/ann"
        prepare += f" && chmod a+x {' '.join(map(str, home.parents))}"
        with Host(tmp_path_factory.mktemp("builder"), host_image, *options, home=str(home), prepare=prepare) as host:
            yield host
            host.sh("docker ps -aq --filter=label=dev.pibox.user=4242:4242 | xargs -r docker rm --force", user="0")


@pytest.fixture(scope="module")
def target(projects, kit, builder):
    config = WITH_KEY + 'env = { WHERE = "far away" }\nmounts = ["~/notes:/notes:ro"]\n[ssh]\nkeys = "mount"\n'
    project = with_hosts(projects().copy_of(kit), config, builder.alias("builder"), builder='workspace = "~/work"')
    builder.sh("mkdir notes; echo theirs >notes/file")
    made = Target(project, ["--host", "builder"], None, "/opt")
    made.denied = made.json("setup", status=3)["error"]
    made.first = made.json("setup", "--sudo")
    inside = f"docker exec -i -u developer -w /home/developer {made.first['container']['name']} sh -ec"
    made.sh = lambda script, **options: builder.sh(f"{inside} {shlex.quote(script)}", **options)
    return made


def test_the_first_set_up(target, builder):
    first = target.first
    assert target.denied["code"] == "engine-denied" and "usermod -aG docker ann" in target.denied["hint"]
    assert "pibox setup --host builder --sudo" in target.denied["hint"]
    assert {check["status"] for check in first["checks"]} == {"pass"} and package(first, "pi-fork")["tools"] == ["fork"]
    assert (first["host"]["python"], first["not_applied"]) == (None, ["ssh"])
    assert (first["container"]["name"] in docker("ps", "--format={{.Names}}")) != IS_ROOT
    before = builder.logins
    said = target.pibox("exec", "sh", "-c", "touch made; pwd; id -u; echo $WHERE; cat /notes/file").stdout
    assert said == f"{builder.home}/work\n{UID}\nfar away\ntheirs\n" and builder.logins == before + 1
    assert builder.sh("stat -c %u work/made; ls -A /dev/shm") == str(UID)
    assert "register /opt/pi-fork" in target.pibox("logs").stdout


class TestConverge(ConvergeCases):
    pass


class TestSession(SessionCases, DesktopCases):
    pass


def test_a_backup_moves_a_box_there_and_back(target, box, tmp_path):
    box.put(f"{AGENT}/sessions/a.jsonl", "months of work")
    box.pibox("backup", "--to", tmp_path / "here.tar")
    assert "--replace" in target.pibox("restore", tmp_path / "here.tar", status=1).stderr
    target.pibox("down")
    assert "Next: pibox up --host builder" in target.pibox("restore", tmp_path / "here.tar", "--replace").stdout
    script = "cd ~/.pi/agent/sessions; printf ', and more' >>a.jsonl; stat -c %u a.jsonl"
    assert target.pibox("exec", "sh", "-ec", script).stdout == f"{UID}\n"
    target.pibox("backup", "--to", tmp_path / "there.tar")
    assert (
        run("tar", "-xOf", tmp_path / "there.tar", "./.pi/agent/sessions/a.jsonl").stdout == "months of work, and more"
    )


def test_a_run_works_there_and_its_branch_arrives_here(target):
    project, model = target.project, (ROOT / "devtools/scripted-model.mjs").read_text()
    calls = json.dumps([{"name": "bash", "input": {"command": "echo $WHERE >where"}}])
    target.put({f"{AGENT}/extensions/model.js": model.replace('process.env.MOCK_CALLS ?? "[]"', json.dumps(calls))})
    project.git("init", "--quiet")
    project.git("-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "--allow-empty", "--message=one")
    try:
        target.pibox("run", "Go", "--name=far", "--detach", "--", "--provider", "mock", "--model", "mock")
        assert "Add --host builder" in project.pibox("runs", "--stop=far", status=2).stderr
        assert [run["state"] for run in target.json("runs", "--wait")["runs"]] == ["passed"]
        assert project.git("show", "pibox/far:where") == "far away"
        target.pibox("runs", "--discard=far")
    finally:
        target.start_over()
        shutil.rmtree(project.root / ".git")


def test_what_would_expose_the_hosts_home_is_refused(target, builder, project):
    alias = builder.alias("builder")
    with_hosts(project, "", alias, builder='workspace = "~"')
    assert "contains the home directory" in project.pibox("up", "--host", "builder", status=2).stderr
    builder.sh("ln -s .. work/data")
    with_hosts(project, '[box]\nmounts = ["./data:/data"]', alias, builder='workspace = "~/work"')
    assert "link out of the workspace" in project.pibox("up", "--host", "builder", status=2).stderr


def test_uninstall_keeps_the_volume(target, builder):
    assert target.json("uninstall")["removed"] and target.json("status")["state"] == "absent"
    builder.sh(f"docker volume rm {target.first['volume']['name']}; test ! -e .cache/pibox")


def test_forward_and_git_on_the_host(target, builder):
    target.pibox("exec", "--", "git", "init", "--quiet")
    assert "Read-only" in target.pibox("exec", "--", "touch", ".git/hooks/x", status=1).stderr
    with target.project.start("exec", *target.flags, "--", "sh", "-c", COUNTING.format(8080)) as server:
        with forwarded(target.project, 8080, *target.flags) as port:
            eventually(lambda: ask(port) == "5")
        server.kill()
    eventually(lambda: "socat" not in target.pibox("exec", "--", "ps", "-e").stdout)


def test_prune_takes_only_pibox_images_that_nothing_uses(target, builder):
    used = target.json("up")["image"]["tag"]
    for tag in ("pibox:0123456789abcdef", "pibox:mine", "theirs:latest"):
        builder.sh(f"printf 'FROM {used}\\nENV A={tag}' | docker build --quiet --tag {tag} -")
    everything = "docker images --format '{{.Repository}}:{{.Tag}}'; docker ps -aq; docker volume ls -q"
    before, planned = set(builder.sh(everything).split()), target.json("prune", "--dry-run")["images"]
    assert "pibox:0123456789abcdef" in planned and not {used, "pibox:mine", "theirs:latest"} & set(planned)
    if IS_ROOT:  # else this engine is the other tests' too
        assert target.json("prune")["images"] == planned
        assert before - set(builder.sh(everything).split()) == set(planned)
    builder.sh("docker rmi --force pibox:0123456789abcdef pibox:mine theirs:latest")
