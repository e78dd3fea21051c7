"""The two commands after which a project's tests must pass."""

import os
import tomllib

from tests.support.project import PI, write_files

# The tests' bridge leads nowhere, so a box installs over the host's network. A mirror of npm may have no signatures.
PERSONAL = '[box]\nnetwork = "host"\n' + (
    'env.COREPACK_INTEGRITY_KEYS = ""\n' if os.environ.get("COREPACK_INTEGRITY_KEYS") == "" else ""
)


def init(user):
    write_files(user.home, {".config/pibox/pibox.toml": PERSONAL})
    user.take_files()
    user.run("sh", "-ec", "git init; git add --all; git -c user.name=Test -c user.email=test@example.com commit -m One")
    answer = user.json("init")
    return answer, tomllib.loads((user.root / "pibox.toml").read_text())


def set_up(user, more=""):
    with (user.root / "pibox.toml").open("a") as config:
        config.write(more + PI)  # the pi that the other tests have installed already
    user.pibox("trust")
    answer = user.json("setup")
    user.tags.append(answer["image"]["tag"])
    assert {check["status"] for check in answer["checks"]} == {"pass"}
    assert user.pibox("exec", "--", "id", "-u").strip() == str(user.ids[0])


def changes(user):
    """What git sees in the box and outside it, apart from pibox's own files."""
    command = ["git", "status", "--porcelain"]
    lines = (user.run(*command) + user.pibox("exec", "--", *command)).splitlines()
    return {line[3:] for line in lines} - {"pibox.toml", "pibox.lock", ".gitignore"}
