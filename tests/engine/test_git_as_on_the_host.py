"""What git commits and pushes in a box is what it would on the user's machine, or pibox says why not."""

import hashlib
import json
import os

import pytest

from tests.engine.test_git import inside
from tests.engine.test_ssh import agent_with, private_keys_stored
from tests.support.project import docker, findings, run, write_files
from tests.support.sshd import make_key

USER = "[user]\nname = A\nemail = a@example.com\n"


@pytest.fixture
def repo(idle):
    write_files(idle.home, {".gitconfig": USER})
    idle.git = lambda *words, cwd=idle.root: run("git", *words, cwd=cwd, env=idle.env).stdout.strip()
    return idle


def first_commit(repo, *options):
    repo.git("init", "--initial-branch=main", *options)
    repo.git("add", "--all")
    repo.git("commit", "--message=First")


def write_hook(repo, name, text):
    write_files(repo.root, {f".git/hooks/{name}": text})
    (repo.root / ".git/hooks" / name).chmod(0o755)


def about_git(answer, status):
    return {check: message for (check, _), message in findings(answer, status).items() if check.startswith("git.")}


def test_a_commit_has_what_it_would_have_on_the_host(repo):
    first_commit(repo, "--object-format=sha256", "--template=")
    config = USER + '[core]\nautocrlf = input\n[filter "crypt"]\nclean = git-crypt clean\nsmudge = git-crypt smudge\n'
    mine = {".config/git/ignore": ".envrc\n!.env", ".config/git/attributes": "*.bat -text\n*.key filter=crypt"}
    write_files(repo.home, {".gitconfig": config, **mine})
    write_files(repo.root, {".envrc": "A=1", ".env": "B=2", "a.txt": "a\r\n", "b.bat": "b\r\n"})
    box = repo.local("[box]\nhide = ['.env']").json("up")["container"]
    inside(repo, "git add -A; git commit -qm Second; git init")
    assert repo.git("ls-files", "--", ".env*") == ""
    assert [repo.git("cat-file", "-s", f"HEAD:{name}") for name in ("a.txt", "b.bat")] == ["2", "3"]
    assert "clean filter 'crypt' failed" in inside(repo, "echo plain >a.key; git add -A", status=128).stderr

    write_files(repo.home, {".config/git/ignore": "*.log", ".gitconfig": config.replace("input", "false")})
    answer = repo.json("verify", status=1)
    assert "in core.autocrlf, core.excludesfile." in about_git(answer, "fail")["git.settings"]
    assert "refuses to add" in about_git(answer, "warn")["git.filters"]
    assert inside(repo, "rm a.key; touch x.log; git status --short").stdout == "?? .envrc\n"
    repo.git("config", "core.excludesFile", "/Users/me/ignore")
    answer = repo.json("verify")
    assert list(about_git(answer, "warn")) == ["git.settings"] and repo.json("up")["container"] == box


def test_lfs_commits_a_pointer_and_pushes_the_content_although_the_hooks_are_read_only(repo):
    first_commit(repo)
    write_hook(repo, "pre-push", '#!/bin/sh\ncut -d " " -f 1 >pushed; test ! -e stop\n')
    write_hook(repo, "commit-msg", '#!/bin/sh\necho Hooked >>"$1"\n')
    start = """
        test -z "$(git config core.hooksPath)"
        git init -q --bare ~/remote; git remote add origin file://$HOME/remote
        git lfs track '*.bin'; echo content >a.bin; git add -A; git commit -qm Large
        touch stop; if git push -q origin main; then exit 1; fi
        rm stop; git push -q origin main; find ~/remote/lfs/objects -type f
    """
    digest = hashlib.sha256(b"content\n").hexdigest()
    assert digest in inside(repo, start).stdout and f"oid sha256:{digest}" in repo.git("show", "HEAD:a.bin")
    assert (repo.root / "pushed").read_text() == "refs/heads/main\n" and "Hooked" in repo.git("log", "-1")
    assert "git lfs install" in about_git(repo.json("verify"), "warn")["git.lfs"]

    work = (
        f"cat a.bin; echo more >b.bin; git add -A; git commit -qm More; git push -q origin side; ls {repo.root}/a.bin"
    )
    assert "git lfs install" in " ".join(repo.json("up", "--worktree", "side")["notes"])
    assert inside(repo, work, "--box", "side", status=2).stdout.startswith("content\n")
    assert inside(repo, "find ~/remote/lfs/objects -type f | wc -l").stdout == "2\n"


def test_commits_are_signed_through_the_agent_or_up_says_why_not(repo):
    first_commit(repo)
    for name in ("id", "other"):
        make_key(repo.home / name)
    signing = (
        "signingKey = ~/id\n[commit]\ngpgSign = true\n[gpg]\nformat = ssh\n[gpg.ssh]\nallowedSignersFile = ~/signers"
    )
    write_files(repo.home, {".gitconfig": USER + signing, "signers": f"* {(repo.home / 'id.pub').read_text()}"})
    assert 'set ssh.keys to "agent"' in repo.json("up")["notes"][0]
    with agent_with(repo.home / "other", repo.home / "socket") as env:
        repo.local("[ssh]\nkeys = 'agent'").env |= env
        assert "your SSH agent does not offer" in repo.json("up")["notes"][0]
        assert "does not offer" in about_git(repo.json("verify"), "warn")["git.signing"]
        run("ssh-add", repo.home / "id", env=os.environ | env)
        assert repo.json("up")["notes"] == []
        assert inside(repo, "git commit -qm Signed --allow-empty; git log -1 --format=%G?").stdout == "G\n"
    repo.git("verify-commit", "HEAD")
    assert private_keys_stored(repo) == []


def test_what_the_box_lacks_is_named_and_the_advice_works(repo, tmp_path):
    store, lender = tmp_path / "store", tmp_path / "lender"
    first_commit(repo)
    (repo.root / ".git").rename(lender)
    repo.git("clone", "--no-checkout", f"--separate-git-dir={store}", f"--reference={lender}", f"file://{lender}", "x")
    (repo.root / "x/.git").rename(repo.root / ".git")
    assert f"lacks the git folder {store}" in repo.json("up")["notes"][0]
    inside(repo, f"test ! -e {store}")

    repo.git("config", "core.worktree", repo.root)
    write_files(store, {"hooks/pre-commit": "#!/usr/bin/env bash\nINSTALL_PYTHON=/Users/me/bin/python\nexit 1\n"})
    (store / "hooks/pre-commit").chmod(0o755)
    borrowed, hook = repo.json("up")["notes"]
    assert f"borrows objects from {lender}/objects" in borrowed and "lacks pre-commit" in hook
    answer = repo.json("verify", status=1)
    assert (about_git(answer, "fail"), about_git(answer, "warn")) == ({"git.repository": borrowed}, {"git.hooks": hook})

    repo.git("repack", "-a", "-d")
    (store / "objects/info/alternates").unlink()
    assert inside(repo, f"test ! -e {lender}; git log --format=%s").stdout == "First\n"


def test_an_export_has_the_settings_and_one_of_the_first_release_still_works(repo):
    first_commit(repo)
    write_files(repo.home, {".config/git/ignore": "${x}\n"})
    options = json.loads(repo.pibox("export", "devcontainer").stdout)["runArgs"]
    released = [each for each in options if "PIBOX_GIT" not in each]
    released += ['--env=PIBOX_GITCONFIG=[user] name = "A"', "--env=PIBOX_GITEXCLUDES="]
    start = ["run", "--detach", f"--name={repo.container}"]
    docker(*start, *options, repo.image, "sleep", "600")
    assert repo.sh("/opt/pibox/bin/enter - git check-ignore '${x}'") == "${x}"
    docker("rm", "--force", repo.container)
    docker(*start, *released, repo.image, "sleep", "600")
    assert repo.sh("/opt/pibox/bin/enter - git config user.name") == "A"
    answer = repo.json("verify", "--container", repo.container)
    assert "in core.excludesfile, user.email. Export the box again" in about_git(answer, "warn")["git.settings"]
