"""What `up` and verify say of a repository. The script that runs in a box runs here, on real repositories."""

import json
import sys

import pytest

from pibox.core import resources
from tests.support.project import run, write_files
from tests.support.servers import Repository

PRE_COMMIT = '#!/usr/bin/env bash\nINSTALL_PYTHON={}\nif [ -x "$INSTALL_PYTHON" ]; then exec "$INSTALL_PYTHON"; fi\n'
SSH = {"commit.gpgSign": "true", "gpg.format": "ssh"}


@pytest.fixture
def repo(tmp_path):
    made = Repository(tmp_path / "repo")
    made.commit({"a": "1"})
    return made


def ask(folder):
    env = {"PATH": "/usr/bin:/bin", "HOME": str(folder.parent), "GIT_CONFIG_NOSYSTEM": "1"}
    answer = json.loads(run(sys.executable, "-IS", resources.CHECKS / "ask_git.py", cwd=folder, env=env).stdout)
    return {topic: " ".join(found) for topic, found in answer.items() if found}


def write_hook(repo, path, text):
    write_files(repo.folder, {path: text})
    (repo.folder / path).chmod(0o755)


@pytest.mark.parametrize(
    ("script", "missing"),
    [
        ("#!/opt/homebrew/bin/python3\n", "/opt/homebrew/bin/python3"),
        ("#!/usr/bin/env -S no-ruby -w\n", "no-ruby"),
        (PRE_COMMIT.format("/Users/me/venv/bin/python"), "pre-commit"),
        (PRE_COMMIT.format(sys.executable), "pre-commit"),
        ("#!/bin/sh\ncall_lefthook() { :; }\n", "lefthook"),
        ("#!/bin/sh\n# if it's late\nset -e\nA=1\nexec no-linter --staged\n", "no-linter"),
        ("'/Users/me/My Tools/lint' .\n", "/Users/me/My Tools/lint"),
        ("#!/bin/sh\nset -e\ngit diff --check\ntouch ran\n", None),
        ("#!/bin/sh\ncommand -v no-linter || exit 0\nno-linter\n", None),
        ("#!/bin/sh\n. ./env.sh\nno-linter\n", None),
        ("#!/bin/sh\ncat <<EOF\nWords here\nEOF\n", None),
        ("#!/bin/sh\necho 'two\nlines'\n", None),
    ],
)
def test_a_hook_is_named_if_it_needs_a_missing_program(repo, script, missing):
    write_hook(repo, ".git/hooks/pre-commit", script)
    found = ask(repo.folder)
    assert f"pre-commit cannot run in the box, which lacks {missing}." in found["hooks"] if missing else found == {}
    assert not (repo.folder / "ran").exists()


def test_hooks_that_git_would_skip_in_silence_are_named(repo):
    (repo.folder / ".git/hooks/pre-push").symlink_to("/Users/me/hooks/pre-push")
    assert "lacks /Users/me/hooks/pre-push" in ask(repo.folder)["hooks"]
    repo.git("config", "core.hooksPath", ".husky/_")
    assert "core.hooksPath names .husky/_" in ask(repo.folder)["hooks"]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({}, "is not set up in the box, so git there commits"),
        ({"required": "true"}, "is not set up in the box, so git there refuses"),
        (
            {"clean": '"no-crypt" clean', "required": "true"},
            "needs no-crypt, which the box lacks, so git there refuses",
        ),
        ({"clean": "tr a b"}, None),
    ],
)
def test_a_missing_filter_is_named(repo, settings, said):
    repo.commit({"deep/.gitattributes": "# *.x filter=old\nsecret* filter=crypt diff=crypt\n"})
    for name, value in settings.items():
        repo.git("config", f"filter.crypt.{name}", value)
    found = ask(repo.folder)
    assert found["filters"].startswith(f"The git filter crypt {said}") if said else found == {}


def test_a_filter_of_the_global_attributes_counts_only_where_a_file_has_it(repo):
    write_files(repo.folder.parent, {"attributes": "*.ipynb filter=strip\n"})
    repo.git("config", "core.attributesFile", "~/attributes")
    assert ask(repo.folder) == {}
    write_files(repo.folder, {"new.ipynb": ""})
    assert "filter strip" in ask(repo.folder)["filters"]


def test_a_push_that_would_leave_lfs_files_out_is_named(repo):
    write_files(repo.folder, {".gitattributes": "*.bin filter=lfs\n"})
    assert "git lfs install" in ask(repo.folder)["lfs"]
    repo.git("config", "core.hooksPath", ".husky/_")
    write_hook(repo, ".husky/_/pre-push", '. "$(dirname "$0")/h"\n')
    assert "leaves out the content" in ask(repo.folder)["lfs"]
    write_hook(repo, ".husky/pre-push", 'git lfs pre-push "$@"\n')
    assert "lfs" not in ask(repo.folder)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"pibox.unsigned": "of this."}, "are not signed, because of this."),
        ({"pibox.unsigned": "of this.", "commit.gpgSign": "false"}, None),
        ({"commit.gpgSign": "true"}, "has no key"),
        (SSH | {"gpg.ssh.program": "/opt/op-ssh-sign"}, "/opt/op-ssh-sign, which the box lacks"),
        (SSH | {"user.signingKey": "~/absent.pub"}, "lacks the key's file"),
        (SSH | {"user.signingKey": "key::ssh-ed25519 AAAA"}, "has no SSH agent"),
    ],
)
def test_the_reason_for_unsigned_or_failing_commits_is_given(repo, settings, said):
    for key, value in settings.items():
        repo.git("config", key, value)
    assert said in ask(repo.folder)["signing"] if said else ask(repo.folder) == {}


def test_borrowed_objects_are_named_once_they_are_out_of_reach(repo, tmp_path):
    repo.git("clone", "--shared", ".", tmp_path / "middle")
    repo.git("clone", "--shared", tmp_path / "middle", tmp_path / "clone")
    assert ask(tmp_path / "clone") == {}
    repo.folder.rename(tmp_path / "away")
    assert f"borrows objects from {repo.folder}/.git/objects" in ask(tmp_path / "clone")["repository"]


def test_a_repository_that_git_cannot_open_is_explained(repo, tmp_path):
    repo.git("config", "core.repositoryFormatVersion", "1")
    repo.git("config", "extensions.ofTheFuture", "true")
    assert "too old for this repository" in ask(repo.folder)["repository"]
    for named, repair in (("/gone", "core.worktree"), ("../main/.git/worktrees/x", "git worktree repair")):
        write_files(tmp_path, {"linked/.git": f"gitdir: {named}\n"})
        assert repair in ask(tmp_path / "linked")["repository"]
    (tmp_path / "marked/.git").mkdir(parents=True)
    assert ask(tmp_path / "marked") == ask(tmp_path) == {}
