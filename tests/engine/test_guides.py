"""Types each command of the guides and the README into a terminal, in order, and compares what the pages show."""

import io
import os
import re
import select
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace

import tomlkit
from PIL import Image

from pibox.project.config.layer import merged
from tests.support.project import ROOT, write_files
from tests.support.provider import KEY
from tests.support.terminal import Terminal

GUIDES = re.findall(r"\((guides/.*)\)", (ROOT / "docs/README.md").read_text())
PROJECT = {
    "package.json": {"name": "timer", "scripts": {"test": "node --test"}},
    "package-lock.json": {"name": "timer", "lockfileVersion": 3, "packages": {"": {"name": "timer"}}},
    "src/parse.js": "module.exports = Number;\n",
    "parse.test.js": 'require("node:assert").equal(require("./src/parse.js")("7"), 7);\n',
    "tasks.txt": "Speed up the parser\nSpeed up the parser again\n",
    ".gitignore": "*.log\nnode_modules\n",
    "notes.log": "mine\n",
}
MEANINGS = {
    "Clean up": "rm notes.log ;; echo 'export A=1' >.envrc ;; echo // >>src/parse.js",
    "Fix the failing tests": "git branch --show-current | grep pibox/ && sed -i s/Number/parseFloat/ src/parse.js",
    "Speed up the parser": "echo // faster >>src/parse.js",
    "Use the existing date helper": "echo // helper >>src/parse.js",
    "Why is this button cut off?": "true",
}
# What the reader types when the screen shows this. The first that fits counts.
ANSWERS = (
    (r"Write them to pibox\.toml\? \[y/N] $", "n\r"),  # the second guide does that
    (r"\[y/N] $", "y\r"),
    (r"it is not shown\): $", f"{KEY}\r"),
)
# How the reader leaves a command that does not end by itself: the command, what it shows, and the keys.
ENDINGS = (
    ("pi --attach", "Done", "\x1c"),
    ("pi @", "Done", "\x04"),
    (r"pi( --box \S+)?$", "Extensions]", "\x04"),
    ("shell", "[$#] $", "exit\r"),
    ("forward", "Ctrl-C", "\x03"),
)
# The tests' own command runs this file, and test_native.py runs the demo.
RUN_ELSEWHERE = ("./dev demo", "./dev test")


def steps_of(page):
    """Yields each config as a table, and each command with the lines that the page shows for it."""
    for kind, block in re.findall(r"(?s)```(\w*)\n(.*?)```", page.read_text()):
        assert kind in ("toml", "sh", "console"), f"{page.name} has a block that no test runs"
        if kind == "toml":
            yield tomllib.loads(block), []
        elif kind == "sh":
            yield from ((line.partition(" # ")[0].strip(), []) for line in block.splitlines())
        else:
            yield from ((command, shown) for command, *shown in map(str.splitlines, re.split(r"(?m)^\$ ", block)[1:]))


def shape(text):
    """Leaves out what differs from one machine to the next: colours, paths, ids, numbers and the width of columns."""
    text = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]|[─█]|/\S+/(?=pibox\.(toml|lock))", "", text)
    return " ".join(re.sub(r"\b[0-9a-f]{8}\b|\d[\d,.]*", "0", text).split())


def typed(project, command):
    """Returns the screen, once the command has ended."""

    def start(*_, env, **options):
        folder = ROOT if command.startswith("pipx") else project.root
        return subprocess.Popen(["bash", "-c", command], cwd=folder, env=project.env | env, **options)

    ending = [(shown, keys) for pattern, shown, keys in ENDINGS if re.match(f"pibox {pattern}", command)]
    screen, answered = b"", 0
    with Terminal(SimpleNamespace(start=start)) as terminal:
        while select.select([terminal.master], [], [], 900)[0]:
            try:
                screen += os.read(terminal.master, 2**16)
            except OSError:
                break
            new = re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", screen[answered:].decode(errors="replace"))
            if answer := next((each for each in (*ANSWERS, *ending) if re.search(each[0], new)), None):
                terminal.type(answer[1])
                answered, ending = len(screen), [each for each in ending if each != answer]
        status = terminal.status()
    project.said += (said := screen.decode(errors="replace"))
    assert status == 0 or (status, "forward" in command) == (130, True), f"{command} gave {status}:\n{said}"
    return said


def follow(project, page):
    """Yields each line that the page shows and pibox does not."""
    for step, shown in steps_of(page):
        if isinstance(step, dict):
            config = project.root / "pibox.toml"
            config.write_text(tomlkit.dumps(merged([tomllib.loads(config.read_text()), step])))
        elif step not in RUN_ELSEWHERE:
            said = typed(project, step)
            yield from (f"{line}\nis not in:\n{said}" for line in shown if shape(line) not in shape(said))


def test_a_reader_can_follow_the_guides_and_the_readme(project, model, caches):
    model.meanings = MEANINGS
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "png")
    home = {f".pi/agent/{name}": content for name, content in model.pi_files().items()}
    home[".pi/agent/settings.json"] |= {"lastChangelogVersion": "1.10.0"}  # which the other tests have installed
    home |= {"Desktop/shot.png": picture.getvalue(), "Downloads/export.csv": "a,b\n"}
    write_files(project.home, home | {".gitconfig": "[user]\nname = Test\nemail = test@example.com\n"})
    project.lock.unlink()
    write_files(project.root, PROJECT)
    for command in ("init", "add --all", "commit --message=One"):
        project.git(*command.split())
    path = f"{project.home}/.local/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"
    project.env |= {"PATH": path, "GH_TOKEN": "a-token", "PAGER": "cat", "XDG_CACHE_HOME": caches["XDG_CACHE_HOME"]}

    assert len(GUIDES) == 6
    untrue = [each for guide in GUIDES for each in follow(project, ROOT / "docs" / guide)]
    assert (project.home / ".local/bin/pibox").exists() and (project.home / "Desktop/export.csv").exists()
    assert ((project.root / "notes.log").read_text(), project.git("status", "--short", "src")) == ("mine\n", "")
    assert "parseFloat" in (project.root / "src/parse.js").read_text()
    project.pibox("add", "pi-processes")
    untrue += follow(project, ROOT / "README.md")
    assert not untrue, "\n".join(untrue)
