"""Checks that git works in the box as it does on the user's machine.

`expected().git` is empty where the checks do not apply: on an image with no workspace, and natively. Otherwise it has:

settings    the value that the box must have for each key
files       the SHA-256 of the file that each of these keys must name
notes       a sentence for each thing of the user's that the box cannot get
exported    whether another tool started the container, with the settings that an export had
"""

from __future__ import annotations

import json
import os
from pathlib import Path

import pytest
from testinfra.host import Host

from .expected import advise, expected
from .verdicts import Say, could_not_ask, fail, warn

ORIGIN = "file:/dev/shm/pibox/gitconfig"
FOR_THE_MOUNTS = ("safe.", "gc.", "include.")
Answer = dict[str, list[str]]
pytestmark = pytest.mark.skipif(not expected().git, reason="only a box has a git of its own")


@pytest.fixture(scope="module")
def answer(host: Host) -> Answer:
    source = Path(__file__).with_name("ask_git.py").read_text("utf-8")
    done = host.run("/usr/bin/python3 -IS -c %s", source)
    if done.rc:
        could_not_ask(f"git could not be examined: {done.stderr.strip()[-300:]}")
    return dict(json.loads(done.stdout))


def _sentences(answer: Answer, topic: str) -> str:
    if topic not in answer:
        pytest.skip()
    return " ".join(answer[topic])


def check_settings(host: Host, say: Say) -> None:
    wanted = expected().git
    # A repository that git cannot open is the subject of check_repository.
    done = host.run("git config --list --show-origin -z 2>/dev/null || git -C / config --list --show-origin -z")
    if done.rc:
        fail(f"git in the box cannot read its settings: {done.stderr.strip()[-300:]}")
    words = done.stdout.split("\0")
    entries = [(origin, *entry.partition("\n")[::2]) for origin, entry in zip(words[::2], words[1::2], strict=False)]
    given = {key: value for origin, key, value in entries if origin == ORIGIN and not key.startswith(FOR_THE_MOUNTS)}
    differing = {key for key in {*given, *wanted["settings"]} if given.get(key) != wanted["settings"].get(key)}
    for key, digest in wanted["files"].items():
        if not host.file(given.get(key, os.devnull)).sha256sum.startswith(digest):
            differing.add(key)
    if differing:
        outdated = f"The box's git settings differ from yours in {', '.join(sorted(differing)[:10])}."
        if wanted["exported"]:
            warn(f"{outdated} Export the box again, and start a new container from that file.")
        fail(f"{outdated} Run `{advise('up')}`, or `{advise('recreate')}` if they were changed inside the box.")
    in_effect = {key: (origin, value) for origin, key, value in entries}
    overridden = [
        f"{in_effect[key][0].removeprefix('file:')} sets {key} to {in_effect[key][1]}, so git in the box does not "
        "read the file that pibox gives it."
        for key in ("core.excludesfile", "core.attributesfile")
        if key in given and in_effect[key][0] != ORIGIN
    ]
    if notes := [*wanted["notes"], *overridden]:
        warn(" ".join(notes))
    say(f"git has {len(given)} settings from your machine")


def check_repository(answer: Answer, say: Say) -> None:
    if found := _sentences(answer, "repository"):
        fail(found)
    say("git opens the repository, and has every folder that holds its objects")


def check_filters(answer: Answer, say: Say) -> None:
    if found := _sentences(answer, "filters"):
        warn(found)
    say("the box has each filter that the attributes name")


def check_lfs(answer: Answer, say: Say) -> None:
    if found := _sentences(answer, "lfs"):
        warn(found)
    say("the pre-push hook uploads LFS files")


def check_hooks(answer: Answer, say: Say) -> None:
    if found := _sentences(answer, "hooks"):
        warn(found)
    say("no hook was found to need a program that the box lacks")


def check_signing(answer: Answer, say: Say) -> None:
    if found := _sentences(answer, "signing"):
        warn(found)
    say("the box can sign whenever its settings ask for that")
