import os
import tomllib

import pytest

from pibox.features.verify import own_setup
from pibox.image import build
from pibox.project.config.project import load_project
from pibox.project.trust.approved_config import whole
from pibox.project.workspace import find_workspace
from pibox.system import machine
from tests.support.fake_machine import FakeMachine
from tests.support.homes import Home
from tests.support.in_process import InProcess, OnFakeMachine
from tests.support.project import write_files
from tests.support.world import World, _passing


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current workspace of this process too, with an engine that is not there."""
    monkeypatch.setattr(
        machine, "HERE", machine.Machine()
    )  # an engine test may have left a connection on the usual one
    return _made_current(InProcess(tmp_path), tmp_path, monkeypatch)


@pytest.fixture
def fake(tmp_path, monkeypatch):
    """A workspace with pi locked, whose commands run in this process on a fake machine."""
    made = OnFakeMachine(tmp_path, FakeMachine(tmp_path / "volumes")).with_pi_locked().configure("")
    made.env["PIBOX_ENGINE"] = "docker"
    monkeypatch.setattr(build, "verify", _passing)  # there is no pi to ask what an image provides
    monkeypatch.setattr(own_setup, "run_turn", _passing)
    monkeypatch.setattr(machine, "HERE", made.machine)
    return _made_current(made, tmp_path, monkeypatch)


@pytest.fixture
def world(fake, tmp_path, monkeypatch):
    """The same workspace, where a command can be killed or interrupted at any step."""
    return World(fake, tmp_path, monkeypatch)


def _made_current(made, tmp_path, monkeypatch):
    made.env |= {"DOCKER_HOST": f"unix://{tmp_path}/no.sock", "NPM_CONFIG_USERCONFIG": str(made.home / ".npmrc")}
    for name in ("PIBOX_BASE", "PIBOX_BUILD_NETWORK", "DOCKER_CONTEXT"):
        made.env.pop(name, None)
    for name in set(os.environ) - set(made.env):
        monkeypatch.delenv(name)
    for name, value in made.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(made.root)
    return made


@pytest.fixture
def load(project):
    def load(text, files=None):
        project.configure(text, files, pi="" if isinstance(text, str) else b"")
        return whole(load_project(find_workspace()))

    return load


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path)


@pytest.fixture
def init(project):
    """Returns the config that was written, and the reason for each unused part."""

    def init(files, *flags):
        write_files(project.root, files)
        answer = project.json("init", *flags)
        project.pibox("config")
        unused = {f"{each['file']}: {each['part']}": each["reason"] for each in answer["unused"]}
        return tomllib.loads((project.root / "pibox.toml").read_text()), unused

    return init
