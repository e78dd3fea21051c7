import re
import shlex
import shutil
import subprocess

import pytest

from pibox.cli import help
from pibox.cli.commands import namespace
from tests.support.packages import declare
from tests.support.project import PIBOX, ROOT, run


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
    everyday, others = listed.partition("Everyday commands:\n")[2].split("\n\n")[:2]
    described = re.findall(r"(?m)^  (\S+)", everyday)
    named = [name for line in others.splitlines()[1:] for name in line.rpartition("  ")[2].split(", ")]
    assert len(described) == 12 and sorted([*described, *named]) == sorted(namespace.task_names)
    assert listed.index("pibox pi") < listed.index("Everyday commands:")
    assert project.pibox("--version").stdout.startswith("pibox 0.")


@pytest.mark.parametrize("context", namespace.to_contexts(), ids=lambda context: context.name)
def test_each_command_has_help_with_its_flags_and_an_example(fake, context):
    shown = fake.pibox("help", context.name).stdout
    if context.name != "pi":  # which passes --help on to pi
        assert fake.pibox(context.name, "--help").stdout == shown
    found, flags = help.command_help(namespace, context.name), set(context.flags)
    assert found.examples and all(text.endswith(".") for text in found.arguments.values())
    bare = namespace[context.name].bare
    assert all(
        f"\n  {flag} " in shown for flag, each in context.flags.items() if not each.positional and each.name != bare
    )
    for example in found.examples:
        words = shlex.split(example.partition(" -- ")[0])
        assert words[:2] == ["pibox", context.name] and {word for word in words if word.startswith("--")} <= flags
    assert not any(boilerplate in shown for boilerplate in ("Docstring", "core-opts", "=STRING"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("verfy --help", "Unknown command: verfy"),
        ("up --frce", "Unknown flag: --frce"),
        ("add one two", "add takes one package at a time"),
        ("stop", "pibox down"),
        ("upgrade --dry-run", "pibox upgrade --check"),
        ("up --dryrun", "Did you mean `pibox up --dry-run`?"),
        ("--box x status", "--box must come after the command."),
        ("restore", "restore needs a FILE."),
        ("status --jobs many", "'many' is not a number."),
        ("init --from", "--from needs a value."),
        ("down --box all", "no box is named all"),
    ],
)
def test_a_usage_error_is_in_plain_words(fake, words, message):
    assert message in fake.pibox(*words.split(), status=2).stderr


@pytest.mark.parametrize("words", ["catalog --json", "--help", "--list"])
def test_output_that_cannot_be_written(project, words):
    with project.start(*words.split()) as unread:
        unread.stdout.close()
        assert (unread.stderr.read(), unread.wait()) == ("", 0)
    with open("/dev/full", "w") as full:
        streams = {"capture_output": False, "stdout": full, "stderr": subprocess.PIPE}
        done = run(PIBOX, *words.split(), env=project.env, status=1, **streams)
    assert done.stderr == "pibox: Could not write to standard output: No space left on device.\n"


@pytest.mark.parametrize(("words", "status"), [("status", 2), ("init", 2), ("exec true", 125), ("catalog", 0)])
def test_a_deleted_working_folder_is_named(project, words, status):
    gone = project.root / "gone"
    done = run("sh", "-c", f"mkdir {gone}; cd {gone}; rmdir {gone}; {PIBOX} {words}", env=project.env, status=status)
    assert "Traceback" not in done.stderr and (f"{gone} has been deleted" in done.stderr) == bool(status)


def test_a_lock_whose_config_is_missing_is_not_emptied(project):
    shutil.copy(ROOT / "examples/starter/pibox.lock", project.root)
    assert project.json("setup", status=2)["error"]["code"] == "config-missing"


def test_json_has_stdout_to_itself(project):
    assert project.configure("").json("trust", "status", status=3)["error"]["code"] == "no-engine"
