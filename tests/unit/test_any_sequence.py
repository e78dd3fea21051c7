"""Whatever the order of commands, edits and kills: the user's files survive, and no box has more than was approved.

The steps are drawn evenly from a seeded generator. A failing test prints the steps that it took.
"""

import json
import random
import re
import tarfile

import pytest
import tomlkit

from pibox.features.box import tasks as box_tasks
from pibox.system.console import Result
from tests.support.project import PI, run, write_files

OWN_FOLDERS = r"/pibox/(empty(/file|/folder)?|git-approvals(/undo)?|workspaces/.*/guard(/rehearsal)?(/box)?)$"
STEPS = 40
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
DEFAULT_ACCESS = {"mounts": [], "network": "bridge", "hide": []}


class Sequence:
    def __init__(self, world, seed):
        self.world, self.project, self.engine, self.random = world, world.project, world.engine, random.Random(seed)
        self.config_file = self.project.root / "pibox.toml"
        self.approved, self.written = dict(DEFAULT_ACCESS), set()

    def step(self):
        steps = {self.edit: 3, self.trust: 2, self.work: 4, self.command: 4, self.killed: 3, self.lose_config: 0.5}
        self.random.choices(list(steps), list(steps.values()))[0]()
        self.require_every_file()

    def edit(self):
        config = tomlkit.parse(self.config_file.read_text() if self.config_file.exists() else PI).unwrap()
        config.setdefault("box", {}).update([self.random.choice(EDITS)])
        print("edit", config["box"])
        self.config_file.write_text(tomlkit.dumps(config))
        if self.random.random() < 0.7:
            self.trust()
        self.command("up")

    def trust(self):
        if self.config_file.exists():
            print("trust")
            self.project.pibox("trust")
            box = tomlkit.parse(self.config_file.read_text()).unwrap().get("box", {})
            self.approved = {key: box.get(key, default) for key, default in DEFAULT_ACCESS.items()}

    def lose_config(self):
        print("delete pibox.toml")
        self.config_file.unlink(missing_ok=True)

    def work(self):
        """Writes a file in a running box, and sometimes goes on working."""
        if (box := self.project.box) and box["State"]["Running"]:
            self.written.add(name := f"work-{len(self.written)}")
            write_files(self.engine.folder_of(self.project.volume), {f"{name}/file": name})
            self.engine.work[box["Id"]] = self.random.choice(["pi", "pi", None])
            print(name, self.engine.work[box["Id"]])

    def command(self, command=None):
        print(command := command or self.random.choice(COMMANDS))
        done = self.project.pibox(*command.split(), status=None)
        assert "hit a bug" not in done.stderr, done.stderr
        self.require_only_approved_access(self.engine.created)
        self.engine.created.clear()
        if command == "up" and not done.returncode:  # so a new command would now run in this box
            self.require_only_approved_access([self.project.box])
            assert self.project.json("status")["unfinished"] == []

    def killed(self):
        command = self.random.choice(COMMANDS)
        number, state = self.random.choice(list(self.world.kills(*command.split()).items()))
        print(command, "killed before step", number)
        self.require_only_approved_access(self.engine.created)
        self.engine.created.clear()
        self.world.go_back_to(state)

    def require_only_approved_access(self, containers):
        root = self.project.root
        may_write = {f"{self.project.home}/{text[2]}": not text.endswith(":ro") for text in self.approved["mounts"]}
        for container in (each for each in containers if each["Mounts"]):  # npm has the network, but no mount
            assert container["HostConfig"]["NetworkMode"] in ("none", self.approved["network"])
            binds = {each["Source"]: each for each in container["Mounts"] if each["Type"] == "bind"}
            for source, mount in binds.items():
                if source != str(root) and not re.search(OWN_FOLDERS, source):
                    assert source in may_write and mount["RW"] <= may_write[source]
            if str(root) in binds and self.approved["hide"]:
                assert f"{root}/.env" in json.dumps(container["Mounts"])

    def require_every_file(self):
        """Each is on the volume or in a backup."""
        found = {file.read_text() for file in self.engine.folder.glob("*/work-*/file")}
        for backup in self.project.home.rglob("*.tar"):
            with tarfile.open(backup) as tar:
                found |= {tar.extractfile(each).read().decode() for each in tar if each.name.endswith("/file")}
        assert self.written <= found


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(n, marks=pytest.mark.matrix) for n in range(4, 12))])
def test_any_sequence(world, monkeypatch, seed):
    monkeypatch.setattr(box_tasks, "verified", lambda _: Result())
    run("git", "init", "--quiet", "--template=", world.folder)  # so a lost config would give the box far more
    write_files(world.project.home, {"a/file": "", "b/file": ""})
    write_files(world.folder, {"other-pi/settings.json": {"theirs": 1}, "project/.env": "KEY=1"})
    world.project.pibox("up", "backup", "--to", "../first.tar")
    world.engine.created.clear()
    sequence = Sequence(world, seed)
    for _ in range(STEPS):
        sequence.step()
    assert sequence.written
