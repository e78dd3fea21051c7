"""The main job on rootless Podman. As root, the tests make a user for it."""

import json
import os
import pwd
import resource
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from pibox import conda
from pibox.image import bootstrap
from tests.support.packages import KIT, KIT_FILES
from tests.support.ports import web_server
from tests.support.project import ROOT, Project, package, run, write_files

USER = "pibox-test"
# There may be no systemd, and the default limits may be above this machine's own.
CONFIG = f"""
[containers]
default_ulimits = ["nofile=1024:{min(resource.getrlimit(resource.RLIMIT_NOFILE)[1], 65536)}", "nproc=1024:4096"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "none"
"""


@contextmanager
def ordinary_user():
    if os.getuid():
        yield pwd.getpwuid(os.getuid())
        return
    run("useradd", "--no-create-home", USER, status=None)  # one may be left from a run that was killed
    try:
        yield pwd.getpwnam(USER)
    finally:
        run("userdel", "--force", USER)


class OnPodman:
    def __init__(self, folder, user):
        self.project, self.user = Project(folder / user.pw_name), user
        own = self.project.home
        storage = f'[storage]\ndriver = "overlay"\ngraphroot = "{own}/graph"\nrunroot = "{own}/run"\n'
        write_files(
            own, {"containers.conf": f'{CONFIG}tmp_dir = "{own}/tmp"\n', "storage.conf": storage, "xdg/.keep": ""}
        )
        # A rootless network needs /dev/net/tun, which some machines keep from ordinary users.
        self.project.with_pi_locked().configure(f'{KIT}\n[box]\nnetwork = "none"\n', KIT_FILES)
        self.env = {name: value for name, value in self.project.env.items() if not name.startswith(("DOCKER_", "NPM_"))}
        self.env |= {"CONTAINERS_CONF": f"{own}/containers.conf", "CONTAINERS_STORAGE_CONF": f"{own}/storage.conf"}
        self.env |= {"PIBOX_ENGINE": "podman", "PIBOX_TRUST": "1", "XDG_RUNTIME_DIR": f"{own}/xdg"}
        if (npmrc := Path(self.project.env["NPM_CONFIG_USERCONFIG"])).exists():
            shutil.copyfile(npmrc, own / ".npmrc")
        run("chown", "-R", f"{user.pw_uid}:{user.pw_gid}", own.parent)
        self.program = folder / "venv/bin/pibox"

    def run(self, *command, **options):
        ids = {"user": self.user.pw_uid, "group": self.user.pw_gid, "extra_groups": []} if not os.getuid() else {}
        return run(*command, cwd=self.project.root, env=self.env, **ids, **options).stdout

    def pibox(self, *words, **options):
        return self.run(self.program, *words, **options)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.run("podman", "rm", "--all", "--force", "--time=0", status=None)
        self.run("podman", "system", "reset", "--force", status=None)  # of its own storage. It ends the pause process


@pytest.fixture(scope="module")
def folder():
    """Where another user can reach, with a Python and a pibox of its own."""
    with tempfile.TemporaryDirectory(prefix="pibox-podman-", dir="/var/tmp") as made:
        Path(made).chmod(0o755)
        conda.install(Path(made, "venv"), f"{made}/venv", "python=3.11", "pip")
        run(f"{made}/venv/bin/python", "-m", "pip", "install", ROOT)
        yield Path(made)


@pytest.fixture
def engine(folder):
    with ordinary_user() as user, OnPodman(folder, user) as made:
        with subprocess.Popen(["docker", "save", bootstrap.NAME], stdout=subprocess.PIPE) as saving:
            made.run("podman", "load", stdin=saving.stdout)
        yield made


def test_the_main_job_and_whose_the_files_are(engine):
    assert "rootless" in engine.pibox("doctor")
    root, ids = engine.project.root, (engine.user.pw_uid, engine.user.pw_gid)
    answer = json.loads(engine.pibox("setup", "--json"))
    assert {check["status"] for check in answer["checks"]} == {"pass"}
    assert package(answer, "pi-fork")["tools"] == ["fork"]
    with web_server("the model") as model:
        more = f'[box]\nprivate = ["node_modules"]\nhide = ["agent/secret"]\nhost_ports = [{model.server_port}]\n'
        write_files(root, {"pibox.local.toml": more, "agent/secret/key": "hunter2", "theirs": ""})
        before = (root / "theirs").stat().st_uid
        script = f"touch made node_modules/x; ls agent/secret; curl -s http://localhost:{model.server_port}"
        assert engine.pibox("exec", "--", "sh", "-ec", script) == "the model"
    made = (root / "made").stat()
    assert (made.st_uid, made.st_gid) == ids and (root / "theirs").stat().st_uid == before
    engine.pibox("recreate")
    assert {check["status"] for check in json.loads(engine.pibox("verify", "--json"))["checks"]} == {"pass"}
    with web_server("allowed") as allowed, web_server("other") as other:
        seal = f'[box]\nnetwork = "host"\n[seal]\nallow = ["127.0.0.1:{allowed.server_port}"]\n'
        write_files(root, {"pibox.local.toml": seal})
        fetch = ["exec", "--", "curl", "-s", "--noproxy", ""]
        assert engine.pibox(*fetch, f"http://127.0.0.1:{allowed.server_port}") == "allowed"
        assert "the seal does not allow" in engine.pibox(*fetch, f"http://127.0.0.1:{other.server_port}")
    assert json.loads(engine.pibox("down", "--volume", "--json"))["backup"]["bytes"]
    assert engine.run("podman", "ps", "--all", "--quiet") == ""
