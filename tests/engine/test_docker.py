"""box.docker, with real testcontainers and Compose, for a user other than root."""

import json
import tarfile

import pytest

from devtools import debian
from tests.support.newcomer import init, set_up
from tests.support.ports import web_server
from tests.support.project import ROOT, docker, findings, run, write_files
from tests.support.servers import eventually

PROJECT = {
    ".python-version": "3.12",
    ".gitignore": ".env\n__pycache__\n",
    ".env": "API_KEY=hunter2\n",
    "requirements.txt": "testcontainers\npytest\n",
    "test_server.py": """
from urllib.request import urlopen

from testcontainers.core.container import DockerContainer
from testcontainers.core.wait_strategies import HttpWaitStrategy


def test_a_server_has_a_temporary_folder(tmp_path):
    (tmp_path / "index.html").write_text("served")
    server = DockerContainer("IMAGE").with_command("httpd -f -h /site").with_volume_mapping(str(tmp_path), "/site")
    with server.with_exposed_ports(80).waiting_for(HttpWaitStrategy(80)):
        assert urlopen(f"http://{server.get_container_host_ip()}:{server.get_exposed_port(80)}").read() == b"served"
""",
    "stack/Dockerfile": "FROM IMAGE\nRUN echo built >/answer",
    "stack/stack.yml": """services:
  server:
    build: .
    init: true
    user: "999"
    command: sh -c "sleep 1; httpd -f -p 8080 -h /"
    healthcheck: {test: "wget -qO- localhost:8080/answer", interval: 1s}
  client:
    image: IMAGE
    command: wget -qO- server:8080/answer
    depends_on: {server: {condition: service_healthy}}
""",
}
# As the root of its namespace, with every capability that it can have there.
BREAK_OUT = """umount /w/.env; mount -o remount,rw /w/.git/hooks; mkdir /again; mount --bind /w /again
cat /w/.env /again/.env; touch /w/.git/hooks/x /again/.git/hooks/x; touch /w/made"""
PROGRAMS = ("sh", "httpd", "wget", "sleep", "cat", "touch", "mkdir", "mount", "umount", "timeout")


@pytest.fixture
def image(image_registry, tmp_path):
    with tarfile.open(tmp_path / "files.tar", "w") as files:
        files.add(next(debian.unpacked("trixie", "busybox-static").glob("**/bin/busybox")), "bin/busybox")
        for name in PROGRAMS:
            link = tarfile.TarInfo(f"bin/{name}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            files.addfile(link)
    docker("import", tmp_path / "files.tar", name := f"{image_registry}/busybox")
    docker("push", name)
    return name


def test_containers_run_beside_an_open_box_and_a_sealed_one(newcomer, image, image_registry, gateway):
    user, service = newcomer, f"{newcomer.project.container}-service-docker"

    def inside(script, **options):
        return user.pibox("exec", "--", "bash", "-c", script, **options).strip()

    def the_tests_pass_and_nothing_is_uncovered():
        assert "1 passed" in inside(".venv/bin/pytest")
        compose = "docker compose --file stack/stack.yml"
        assert inside(f"{compose} build >&2 && {compose} run -T client && {compose} down") == "built"
        options = '--cap-add=ALL --security-opt=seccomp=unconfined --volume="$PWD":/w'
        assert inside(f"rm -f made; docker run --rm {options} {image} sh -c '{BREAK_OUT}'") == ""
        assert (user.root / "made").stat().st_uid == user.ids[0] and not (user.root / ".git/hooks/x").exists()

    write_files(user.root, {name: text.replace("IMAGE", image) for name, text in PROJECT.items()})
    assert "box.docker" in init(user)[0]["needs_approval"]
    set_up(user)
    the_tests_pass_and_nothing_is_uncovered()
    assert json.loads(docker("inspect", "--format={{json .HostConfig}}", service))["Privileged"] is False
    assert inside("unshare --user true", status=1) == "", "the box itself is as hard as ever"

    with web_server("hello", gateway) as allowed, web_server("other", gateway) as denied:
        good, bad = (f"{gateway}:{each.server_port}" for each in (allowed, denied))
        port = image_registry.rpartition(":")[2]
        sealed = f'[seal]\nallow = ["{good}"]\n[box]\nnetwork = "bridge"\nhost_ports = [{port}]\non_create = []\n'
        write_files(user.root, {"pibox.local.toml": sealed})
        user.pibox("trust")
        assert image in inside("docker images"), "the images outlast the box"
        inside("docker rmi --force $(docker images --quiet)")
        the_tests_pass_and_nothing_is_uncovered()
        fetch = f"docker run --rm OPTIONS {image} timeout 5 wget -qO- http://PLACE/; true"
        proxy = "--env http_proxy=${http_proxy/127.0.0.1/host.docker.internal}"
        for options in ("", "--network=host", proxy):
            assert inside(fetch.replace("OPTIONS", options).replace("PLACE", bad)) == ""
        assert inside(fetch.replace("OPTIONS", proxy).replace("PLACE", good)) == "hello" and denied.asked == []
        write_files(user.root, {"Dockerfile": f"FROM {image}\nRUN wget -qO- http://{good}/ >/got"})
        assert (
            inside("docker build --build-arg http_proxy --tag got - <Dockerfile >&2 && docker run got cat /got")
            == "hello"
        )

    # A run has a Docker of its own, without the box's images. Undo takes back what a container has written.
    calls = [{"name": "bash", "input": {"command": f'docker run --rm -v "$PWD":/w {image} sh -c "echo new >/w/work"'}}]
    model = (ROOT / "devtools/scripted-model.mjs").read_text()
    write_files(
        user.root, {"model.mjs": model.replace('process.env.MOCK_CALLS ?? "[]"', json.dumps(json.dumps(calls)))}
    )
    user.run("sh", "-ec", "git add model.mjs; git -c user.name=Test -c user.email=test@example.com commit -m Two")
    with_model = ["-e", "model.mjs", "--provider", "mock", "--model", "mock"]
    user.pibox("pi", *with_model, "-p", "Go")
    assert [each["path"] for each in user.json("undo", "--yes")["changes"]] == ["work"]
    user.pibox("run", "Go", "--name=one", '--check=docker info && test -z "$(docker images -q)"', "--", *with_model)
    assert user.run("git", "show", "pibox/one:work") == "new\n"
    user.pibox("runs", "--discard=one")

    # The user's editor replaces the hidden file, which takes its mask away from every container.
    inside(f'docker run --detach --init --name reader --volume="$PWD":/w {image} sleep 600')
    eventually(lambda: inside("cat /run/pibox/docker/running.json") != "[]")
    started = "docker inspect --format '{{.State.Running}} {{.State.StartedAt}}' reader; true"
    before = inside(started)
    user.run("sh", "-c", "echo API_KEY=hunter3 >new && mv new .env")
    eventually(lambda: (now := inside(started)).startswith("true") and now != before)
    assert inside("docker exec reader cat /w/.env && docker rm --force reader") == "reader"

    eventually(lambda: "system service" not in docker("top", service))  # so the guard sees an idle box
    assert ("services.ready", "docker") in findings(user.json("verify"), "pass")
    docker("exec", service, "rm", "/usr/bin/crun")
    assert "`docker run` fails" in findings(user.json("verify", status=1), "fail")["services.ready", "docker"]
    volumes = docker("inspect", "--format={{range .Mounts}}{{.Name}} {{end}}", service).split()
    user.pibox("down", "--volume", "--snapshots")
    assert run("docker", "volume", "inspect", *volumes, status=1).stdout.strip() == "[]"
