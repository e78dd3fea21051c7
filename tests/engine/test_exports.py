"""Each export, run by the tool that it is for."""

import json
import os

import pytest

from devtools.programs import devcontainer, from_conda
from tests.support.packages import AWKWARD
from tests.support.project import docker, package, run, write_files
from tests.support.servers import eventually, free_port
from tests.support.services import postgres_image, postgres_service

TEXT = AWKWARD.replace("${X}", "$(HOME) 😀\n")
BOX = f"""[box]
env = {{ TEXT = {json.dumps(TEXT, ensure_ascii=False)} }}
pass_env = ["THE_KEY"]
on_create = ['echo "made$THE_KEY" >>~/created']
memory = "2g"
cpus = 1
"""
SHOW = 'printf "%s|" "$TEXT" "$THE_KEY" "$(id -u)" "$(cat ~/created)"'


@pytest.fixture
def exporting(projects, kit):
    project = projects("a b,$c").copy_of(kit)
    project.env["THE_KEY"] = "hunter2"
    run("git", "init", project.root)
    yield project.local(f'{BOX}private = ["node_modules"]\nports = [{free_port()}]\n')
    project.remove()


def exported(project, kind, name, *flags):
    text = project.pibox("export", kind, *flags).stdout
    assert "hunter2" not in text
    write_files(project.root, {name: text})
    return text


def passes(project, container):
    eventually(lambda: docker("exec", container, "sh", "-c", "ls /var/tmp/pibox-created; true"))
    answer = project.json("verify", "--container", container)
    assert {check["status"] for check in answer["checks"]} == {"pass"}
    assert package(answer, "pi-fork")["tools"] == ["fork"]


def test_compose(exporting):
    def compose(*words, **options):
        return run(from_conda("docker-compose"), *words, cwd=exporting.root, env=exporting.env, **options).stdout

    exported(exporting, "compose", "compose.yaml")
    try:
        compose("up", "--detach", "--wait")
        passes(exporting, container := compose("ps", "--quiet").strip())
        inside = ["exec", "--user", "developer", "box", "sh", "-c"]
        assert compose(*inside, SHOW) == f"{TEXT}|hunter2|{os.getuid()}|made|"
        compose(*inside, "touch node_modules/x && ! touch .git/hooks/x")
        docker("exec", container, "rm", "-r", "/opt/hooks")
        exporting.json("verify", "--container", container, status=1)
    finally:
        compose("down", "--volumes")
    assert docker("volume", "ls", "--quiet", f"--filter=name={exporting.volume}")
    exporting.json("verify", "--container", container, status=3)


def test_compose_starts_the_box_after_its_services(idle):
    def compose(*words):
        return run(from_conda("docker-compose"), *words, cwd=idle.root, env=idle.env).stdout

    web = "[services.web]\nrun = 'id -un >/data/who; python3 -m http.server -d /data'\ndata = '/data'\n"
    reach = "(: </dev/tcp/127.0.0.1/5432) && curl -sf localhost:8000/who >~/created"
    box = f"[box]\non_create = ['{reach}']\nshm = '300m'\npids = 500\nports = [{free_port()}]\n"
    idle.local(f"{box}{postgres_service(postgres_image())}{web}ready = 'curl -sf localhost:8000/who'\n")
    idle.env["TZ"] = "Asia/Tokyo"
    exported(idle, "compose", "compose.yaml")
    try:
        compose("up", "--detach", "--wait")
        passes(idle, container := compose("ps", "--quiet", "box").strip())
        assert docker("exec", container, "sh", "-c", "cat ~developer/created; echo $TZ") == "developer\nAsia/Tokyo"
        limits = docker("inspect", "--format={{.HostConfig.ShmSize}} {{.HostConfig.PidsLimit}}", container)
        assert limits == f"{300 * 2**20} 500"
    finally:
        compose("down", "--volumes")


def test_devcontainer(exporting):
    def cli(command, *words):
        return run(*devcontainer(), command, f"--workspace-folder={exporting.root}", *words, env=exporting.env).stdout

    exported(exporting, "devcontainer", ".devcontainer.json")
    container = json.loads(cli("up"))["containerId"]
    try:
        passes(exporting, container)
        assert cli("exec", "sh", "-c", SHOW) == f"{TEXT}|hunter2|{os.getuid()}|made|"
    finally:
        docker("rm", "--force", container)
