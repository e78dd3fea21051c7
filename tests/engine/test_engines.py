"""The main job on each engine, with pibox installed from a wheel on the newest Python, and a base from a registry."""

import json
import os
import re
import sys

import pytest

from pibox.image.bootstrap import NODE_FOLDER
from pibox.system import conda
from tests.support import engines
from tests.support.bystanders import bystanders
from tests.support.packages import KIT, KIT_FILES
from tests.support.ports import web_server
from tests.support.project import ROOT, docker, package, run, write_files
from tests.support.servers import eventually, registry_in

# What the official image has beyond Debian, Node and the user `node`: an entrypoint, npm's place, and yarn in /opt.
LIKE_NODE = f"""
ENV NODE_VERSION=24 YARN_VERSION=1.22.22
RUN mv {NODE_FOLDER}/lib/node_modules /usr/local/lib/ \\
    && for name in npm npx; do ln -sf ../lib/node_modules/npm/bin/$name-cli.js /usr/local/bin/$name; done \\
    && mkdir -p /opt/yarn-v1.22.22/bin && echo '{{"name": "yarn"}}' >/opt/yarn-v1.22.22/package.json \\
    && printf '#!/bin/sh\\ncommand -v "$1" >/dev/null || set -- node "$@"\\nexec "$@"\\n' \\
        >/usr/local/bin/docker-entrypoint.sh && chmod 755 /usr/local/bin/docker-entrypoint.sh
ENTRYPOINT ["docker-entrypoint.sh"]
CMD ["node"]
"""
# These differ from the others only in what pi makes of them, and each takes Podman and the classic builder many steps.
SMALL_KIT = re.sub(r"(?s)\[packages\.(hooks|linked|notes)].*?\n\n", "", KIT)


@pytest.fixture(scope="module")
def python(folder):
    """The newest, with pibox from a wheel."""
    conda.install(folder / "python", f"{folder}/python", "python", "pip")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    run(folder / "python/bin/python", "-m", "pip", "install", *folder.glob("*.whl"), "hypothesis")
    return folder / "python/bin/python"


@pytest.fixture(scope="module")
def base(folder, prepared_base):
    """Its name and digest. Like the official image, it is an index with an attestation. Only the registry has it."""
    with registry_in(folder) as registry:
        name = f"{registry}/library/node:24-trixie-slim"
        docker("build", "--provenance=true", f"--tag={name}", "-", input=f"FROM {prepared_base}{LIKE_NODE}")
        digest = docker("push", name).partition("digest: ")[2].split()[0]
        docker("rmi", name)
        yield name, digest


@pytest.fixture(
    params=[
        engines.docker_28_and_a_uid_without_a_name,
        pytest.param(engines.docker_20, marks=pytest.mark.release),
        pytest.param(engines.rootless_podman_4, marks=pytest.mark.release),
        pytest.param(engines.podman_5, marks=pytest.mark.release),
    ]
)
def user(request, folder, python, base):
    assert os.getuid() == 0, "only root can start engines and act as other users"
    with request.param(folder / request.param.__name__, python.with_name("pibox"), base[0].split("/")[0]) as made:
        yield made


def statuses(answer):
    return {check["status"] for check in answer["checks"]}


def test_the_main_job(user, base):
    # A rootless network needs /dev/net/tun, which some machines keep from ordinary users.
    config = SMALL_KIT.replace("[image]", f'[image]\nbase = "{base[0]}"') + '[box]\nnetwork = "none"\n'
    user.project.configure(config, {**KIT_FILES, "agent/secret/key": "hunter2"})
    user.take_files()
    assert ("rootless" in user.pibox("doctor")) == (user.engine == "podman" and user.ids[0] != 0)
    answer = user.json("setup")
    assert statuses(answer) == {"pass"} and package(answer, "pi-fork")["tools"] == ["fork"]
    assert json.loads(user.project.lock.read_text())["base"] == {"image": base[0], "digest": base[1]}
    with bystanders(user.cli, answer["image"]["tag"]) as theirs:
        work_with_files_and_ports(user)
        undo_and_run(user)
        be_guarded(user)
        work_on_after_a_pause(user)
        work_behind_a_seal(user)
        take_it_down(user, theirs)
    uninstall(user)


def work_with_files_and_ports(user):
    with web_server("the model") as model:
        more = f'[box]\nprivate = ["node_modules"]\nhide = ["agent/secret"]\nhost_ports = [{model.server_port}]\n'
        write_files(user.root, {"pibox.local.toml": f'{more}[ssh]\ninclude = ["~/hosts"]\n', "theirs": ""})
        write_files(user.home, {"hosts": "Host nas\n  HostName nas.example.com\n"})
        script = f"touch made node_modules/x; ls agent/secret; curl -s http://localhost:{model.server_port}"
        assert user.pibox("exec", "--", "sh", "-ec", script) == "the model"
    assert "hostname nas.example.com" in user.pibox("exec", "--", "ssh", "-G", "nas")
    made = (user.root / "made").stat()
    assert (made.st_uid, made.st_gid) == user.ids and (user.root / "theirs").stat().st_uid == 0
    user.pibox("recreate")
    assert statuses(user.json("verify")) == {"pass"}


def undo_and_run(user):
    calls = json.dumps([{"name": "bash", "input": {"command": "echo changed >work"}}])
    model = (ROOT / "devtools/scripted-model.mjs").read_text()
    write_files(user.root, {"model.mjs": model.replace('process.env.MOCK_CALLS ?? "[]"', json.dumps(calls))})
    commit = "git init -q; git add work model.mjs; git -c user.name=t -c user.email=t@example.com commit -qm one"
    user.run("sh", "-ec", f"echo old >work; {commit}")
    with_model = ["-e", "model.mjs", "--provider", "mock", "--model", "mock"]
    user.pibox("pi", *with_model, "-p", "Go")
    assert [each["path"] for each in user.json("undo", "--yes")["changes"]] == ["work"]
    assert ((user.root / "work").read_text(), (user.root / "work").stat().st_uid) == ("old\n", user.ids[0])
    user.pibox("run", "Go", "--name=one", "--", *with_model)
    assert user.run("git", "show", "pibox/one:work") == "changed\n"
    user.pibox("runs", "--discard=one")


def be_guarded(user):
    local = (user.root / "pibox.local.toml").read_text()
    write_files(user.root, {"pibox.local.toml": f'{local}[services.own]\nrun = "sleep 600"\n'})
    container = user.json("up")["container"]
    user.pibox("exec", "--", "git", "config", "core.fsmonitor", "evil")
    eventually(lambda: "evil" not in user.run("git", "config", "--list"))
    assert (user.root / ".git/config").stat().st_uid == user.ids[0]
    user.run("sh", "-ec", "rm -r agent/secret; mkdir agent/secret; echo hunter2 >agent/secret/key")
    eventually(lambda: user.cli("exec", container["name"], "ls", user.root / "agent/secret") == "")
    write_files(user.root, {"pibox.local.toml": local.replace("[box]", "[box]\nenv.A = '1'")})
    assert user.json("up")["container"] != container, "neither the guard nor the service makes the box busy"


def work_on_after_a_pause(user):
    if user.engine == "podman" and user.ids[0]:
        return  # rootless Podman can pause only with cgroups v2
    container = user.json("status")["container"]
    user.cli("pause", container["name"])
    assert user.json("status")["state"] == "paused"
    assert user.json("up")["container"] == container


def work_behind_a_seal(user):
    with web_server("allowed") as allowed, web_server("other") as other:
        seal = f'[box]\nnetwork = "host"\n[seal]\nallow = ["127.0.0.1:{allowed.server_port}"]\n'
        write_files(user.root, {"pibox.local.toml": seal})
        fetch = ["exec", "--", "curl", "-s", "--noproxy", ""]
        assert user.pibox(*fetch, f"http://127.0.0.1:{allowed.server_port}") == "allowed"
        assert "the seal does not allow" in user.pibox(*fetch, f"http://127.0.0.1:{other.server_port}")


def take_it_down(user, theirs):
    name = user.project.container
    gone = user.json("down", "--volume", "--snapshots")
    assert gone["backup"]["bytes"] and len(gone["volumes"]) == 3
    assert name not in user.cli("ps", "--all") + user.cli("volume", "ls")
    # Podman answers to the start of a volume's name.
    write_files(user.root, {"pibox.local.toml": f'[box]\nvolume = "{theirs["volume"][:-3]}"\n'})
    assert user.json("backup", status=1)["error"]["code"] == "no-volume"
    assert user.json("down", "--volume")["volumes"] == []


def uninstall(user):
    write_files(user.root, {"pibox.local.toml": ""})
    user.pibox("exec", "--", "sh", "-c", "echo months >~/work")
    is_shared = user.env.get("DOCKER_HOST") == os.environ["DOCKER_HOST"]  # with other tests, which need their images
    gone = user.json("uninstall", "--yes", *([] if is_shared else ["--all"]))
    assert run("tar", "-xOf", gone["backup"]["file"], "./work").stdout == "months\n"
    assert user.project.container not in user.cli("ps", "--all") + user.cli("volume", "ls") + user.cli("network", "ls")
    assert is_shared or user.json("list") == {"schema": 1, "ok": True, "boxes": [], "other": []}
    assert not any(user.home.glob(".local/state/pibox/workspaces/*"))


def test_unit_tests_pass_on_the_newest_python(python):
    assert run(python, "-c", "import sys; print(sys.version_info >= (3, 14))").stdout == "True\n"
    # The main job runs on this Python too. These cover the parsers, the command line, and the code for a target.
    modules = ("archive", "arguments", "cli", "config", "converge", "formats", "lock", "transfer", "up_decisions")
    options = ["-p", "no:cacheprovider", *(f"tests/unit/test_{name}.py" for name in modules)]
    run(python, "-m", "pytest", "-q", *options, "-m", "not matrix", cwd=ROOT)
