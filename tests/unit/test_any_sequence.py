"""Whatever the order of commands, edits and kills: the user's files survive, and no box has more than was approved."""

import json
import tarfile
from itertools import count

import pytest
import tomlkit
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from pibox.cli.render.console import Result
from pibox.cli.tasks import box as box_tasks
from tests.support.project import PI, run, write_files

COMMANDS = (
    *("up", "up", "up --box other", "recreate", "recreate --fresh-home", "down", "down --box other", "down --volume"),
    *("backup", "restore ../first.tar --replace", "import ../other-pi", "add npm:x", "remove x", "status", "lock"),
)
EDITS = (
    *(("mounts", mounts) for mounts in ([], ["~/a:/a"], ["~/a:/a:ro", "~/b:/b"])),
    *(("network", network) for network in ("none", "bridge", "host")),
    *(("hide", paths) for paths in ([], [".env"])),
    ("memory", "1g"),
)
ACCESS = {"mounts": [], "network": "bridge", "hide": []}


def machine_for(world):
    project, engine = world.project, world.engine
    config_file, numbers = project.root / "pibox.toml", count()
    run("git", "init", "--quiet", "--template=", world.folder)  # so a lost config would give the box far more
    write_files(project.home, {"a/file": "", "b/file": ""})
    write_files(world.folder, {"other-pi/settings.json": {"theirs": 1}, "project/.env": "KEY=1"})
    project.pibox("up", "backup", "--to", "../first.tar")
    start = world.state()

    class Machine(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            world.go_back_to(start)
            self.approved, self.written = dict(ACCESS), set()

        @initialize(is_busy=st.booleans())
        def start_with_much_access_and_some_work(self, is_busy):
            self.edit(("mounts", ["~/a:/a", "~/b:/b"]), then=("trust", "up"))
            self.work(is_busy)

        @precondition(lambda _: config_file.exists())
        @rule(edit=st.sampled_from(EDITS), then=st.sampled_from([("trust", "up"), ("trust",), ("up",), ()]))
        def edit(self, edit, then):
            config = tomlkit.parse(config_file.read_text()).unwrap()
            config.setdefault("box", {}).update([edit])
            config_file.write_text(tomlkit.dumps(config))
            if "trust" in then:
                project.pibox("trust")
                self.approved = {key: config["box"].get(key, default) for key, default in ACCESS.items()}
            if "up" in then:
                self.command("up")

        @rule()
        def delete_the_config_or_write_a_plain_one(self):
            config_file.unlink() if config_file.exists() else config_file.write_text(PI)

        @precondition(lambda _: project.box and project.box["State"]["Running"])
        @rule(is_busy=st.booleans())
        def work(self, is_busy):
            name = f"work-{next(numbers)}"
            write_files(engine.folder_of(project.volume), {f"{name}/file": name})
            self.written.add(name)
            engine.work[project.box["Id"]] = "pi" if is_busy else None

        @rule(command=st.sampled_from(COMMANDS))
        def command(self, command):
            engine.created.clear()
            done = project.pibox(*command.split(), status=None)
            assert "hit a bug" not in done.stderr, done.stderr
            self.check_containers(engine.created)
            if command == "up" and not done.returncode:  # so a new command would now run in it
                self.check_containers([project.box])
                assert not any(project.home.glob(".local/state/pibox/journal/swap-home*"))

        @rule(command=st.sampled_from(COMMANDS), moment=st.floats(0, 0.99))
        def killed_command(self, command, moment):
            engine.created.clear()
            states = list(world.kills(*command.split()).values())
            self.check_containers(engine.created)
            world.go_back_to(states[int(moment * len(states))])

        def check_containers(self, containers):
            allowed = {f"{project.home}/{text[2]}": not text.endswith(":ro") for text in self.approved["mounts"]}
            for container in containers:
                assert container["HostConfig"]["NetworkMode"] in ("none", self.approved["network"]) or is_npm(container)
                binds = {each["Source"]: each for each in container["Mounts"] if each["Type"] == "bind"}
                for source, mount in binds.items():
                    if source != str(project.root) and "/pibox/empty/" not in source:
                        assert source in allowed and mount["RW"] <= allowed[source]
                if str(project.root) in binds and self.approved["hide"]:
                    assert f"{project.root}/.env" in json.dumps(container["Mounts"])

        @invariant()
        def every_file_is_on_the_volume_or_in_a_backup(self):
            found = {file.read_text() for file in engine.folder.glob("*/work-*/file")}
            for backup in project.home.rglob("*.tar"):
                with tarfile.open(backup) as tar:
                    found |= {tar.extractfile(each).read().decode() for each in tar if each.name.endswith("/file")}
            assert self.written <= found

    return Machine


def is_npm(container):
    return container["Name"].startswith("/pibox-lock-") and not container["Mounts"]


@pytest.mark.parametrize("examples", [10, pytest.param(50, marks=pytest.mark.matrix)])
def test_any_sequence(world, monkeypatch, examples):
    monkeypatch.setattr(box_tasks, "verified", lambda _: Result())
    unshrunk = settings(
        max_examples=examples, stateful_step_count=25, phases=[Phase.generate]
    )  # shrinking takes minutes
    run_state_machine_as_test(machine_for(world), settings=unshrunk)
