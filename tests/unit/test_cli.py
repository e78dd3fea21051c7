import shutil

import pytest

from pibox.tasks import namespace
from tests.support.packages import declare
from tests.support.project import ROOT


@pytest.mark.parametrize(
    "arguments",
    [["verfy"], ["up", "--no-such-flag"], ["down", "--dry"], ["verify", "--junit"], ["lock", "--package", "x"]],
)
def test_bad_usage_exits_2(project, arguments):
    assert project.configure("").pibox(*arguments, status=2).stderr.startswith("pibox: ")


def test_a_near_command_is_suggested_in_json_too(project):
    assert project.json("verfy", status=2)["error"]["hint"] == "Did you mean `pibox verify`?"


@pytest.mark.parametrize("command", ["lock", "build", "up", "setup", "status", "verify", "down"])
def test_no_engine_exits_3_and_writes_nothing(project, command):
    error = project.configure("").json(command, status=3)["error"]
    assert error["code"] == "no-engine" and error["hint"]
    assert [file.name for file in project.root.iterdir()] == ["pibox.toml"]


def test_no_docker_at_all(project):
    assert "no `docker` on PATH" in project.configure("").pibox("up", status=3, env={"PATH": "/nowhere"}).stderr


def test_a_failure_of_exec_itself_is_125(project):
    project.configure("").pibox("exec", "--", "true", status=125)
    assert "needs a command" in project.pibox("exec", status=125).stderr
    assert "pibox.toml:3: nope" in project.configure("[nope]").pibox("pi", "--version", status=125).stderr


def test_a_bad_key_exits_2_before_the_engine_is_asked(project):
    assert project.configure("[box]\nmemroy = '1g'").json("up", status=2)["error"]["code"] == "config"
    project.configure("[box]\nmounts = ['./gone:/x']")
    assert "pibox.toml:4: box.mounts[0] names" in project.pibox("up", status=2, env={"PIBOX_TRUST": "1"}).stderr


def test_locked_needs_no_engine_to_refuse(project):
    assert "does not exist" in project.configure("").pibox("build", "--locked", status=1).stderr
    project.with_pi_locked().configure(declare("x", source="npm:x"))
    assert "out of date for x" in project.pibox("lock", "--locked", status=1).stderr


def test_help_lists_every_command(project):
    listed = project.pibox("--help").stdout
    assert all(f"\n  {name} " in listed for name in namespace.task_names)
    assert "--junit" in project.pibox("verify", "--help").stdout
    assert project.pibox("--version").stdout.startswith("pibox 0.")


def test_a_lock_whose_config_is_missing_is_not_emptied(project):
    shutil.copy(ROOT / "examples/starter/pibox.lock", project.root)
    assert project.json("setup", status=2)["error"]["code"] == "config-missing"


def test_json_has_stdout_to_itself(project):
    assert project.configure("").json("trust", "status", status=3)["error"]["code"] == "no-engine"
