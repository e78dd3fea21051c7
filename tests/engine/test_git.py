"""git in a box, and what the host's git is kept from."""

import shutil

import pytest

from tests.support.project import run, write_files

USERS = '[user]\nname = "Åsa \\"Q\\" # Ö"\nemail = asa@example.com\n[credential]\nhelper = "!echo password=hunter2"\n'


@pytest.fixture
def repo(idle):
    write_files(idle.home, {".gitconfig": USERS + '[protocol "file"]\nallow = always\n'})
    idle.git = lambda *words, cwd=idle.root: run("git", *words, cwd=cwd, env=idle.env).stdout.strip()
    idle.git("init", "--initial-branch=main", "--template=")
    idle.git("add", "--all")
    idle.git("commit", "--message=First")
    return idle


def inside(project, script, *flags, **options):
    return project.pibox("exec", *flags, "--", "sh", "-ec", script, **options)


@pytest.mark.journey
def test_commits_are_the_users_and_hooks_are_out_of_reach(repo, tmp_path):
    repo.git("clone", "--bare", ".", tmp_path / "library")
    repo.git("submodule", "add", tmp_path / "library", "libs/one")
    work = "git commit -qm Second; git -C libs/one commit -qm Inner --allow-empty; git remote add origin a.test:x"
    assert "warning" not in inside(repo, work).stderr
    for folder in (repo.root, repo.root / "libs/one"):
        assert repo.git("log", "-1", "--format=%an <%ae>", cwd=folder) == 'Åsa "Q" # Ö <asa@example.com>'
    assert "hunter2" not in inside(repo, "git config --list; env").stdout
    for attempt in (
        "touch .git/hooks/pre-commit",
        "touch .git/modules/libs/one/hooks/pre-commit",
        *(f"mv {folder} {folder}.old" for folder in (".git", ".git/hooks", ".git/modules/libs")),
    ):
        inside(repo, attempt, status=1)

    shutil.rmtree(repo.root / ".git/hooks")
    (repo.root / ".git/hooks").mkdir()
    inside(repo, "touch .git/hooks/pre-commit", status=1)


def test_a_git_folder_inside_the_workspace_is_guarded_like_a_plain_one(repo):
    (repo.root / "store").mkdir()
    (repo.root / ".git").rename(repo.root / "store/.bare")
    (repo.root / ".git").write_text("gitdir: ./store/.bare\n")
    assert "warning" not in inside(repo, "git commit -qm Second --allow-empty").stderr
    for attempt in ("touch store/.bare/hooks/pre-commit", "mv store/.bare store/old", "mv store old", "rm .git"):
        inside(repo, attempt, status=1)


def test_a_private_folder_may_hold_nothing_that_git_tracks(repo):
    assert "look deleted" in repo.local('[box]\nprivate = ["loose"]\n').json("up", status=2)["error"]["message"]


def test_only_the_workspaces_repository_is_trusted(repo):
    repo.git("init", "nested")
    repo.pibox("up")
    repo.sh("chown 4321 . .git nested nested/.git", root=True)
    try:
        inside(repo, "git status")
        assert "dubious ownership" in inside(repo, "git -C nested status", status=128).stderr
    finally:
        repo.sh("chown --reference=pibox.toml . .git nested nested/.git", root=True)


def test_prune_in_a_box_leaves_the_hosts_other_worktrees(repo, projects, tmp_path):
    linked = projects("linked")
    linked.lock.unlink()
    repo.git("worktree", "add", linked.root, "-b", "linked")
    repo.git("worktree", "add", tmp_path / "other", "-b", "other")
    linked.env = repo.env
    for project in (linked, repo):
        inside(project, "git commit -qm Inside --allow-empty; git worktree prune || true; git gc --quiet")
    inside(linked, f"ls {repo.root}/pibox.toml", status=2)
    inside(linked, "echo 'gitdir: .' >.git", status=2)
    for folder in (repo.root, linked.root, tmp_path / "other"):
        repo.git("commit", "--message=Outside", "--allow-empty", cwd=folder)
    assert repo.git("log", "--format=%s", "linked", "--").split() == ["Outside", "Inside", "First"]

    linked.pibox("down")
    (linked.root / ".git").write_text(f"gitdir: {repo.root}/.git/worktrees/other\n")
    assert "does not point back to this folder" in " ".join(linked.json("up")["notes"])
    inside(linked, f"ls {repo.root}/.git", status=2)


def test_a_box_on_a_worktree_of_its_own(repo):
    write_files(repo.root, {".git/hooks/post-checkout": f"#!/bin/sh\ntouch {repo.root}/ran\n", "untracked": ""})
    (repo.root / ".git/hooks/post-checkout").chmod(0o755)
    up = repo.json("up", "--worktree", "feature/X")
    assert (up["box"], up["volume"]["name"]) == ("feature-x", repo.volume) and not (repo.root / "ran").exists()
    assert repo.json("up", "--worktree", "feature/X")["container"] == up["container"]
    work = "test ! -e ../untracked; git commit -qm Parallel --allow-empty; pwd"
    assert inside(repo, work, "--box", "feature-x", cwd=repo.root / "loose").stdout == f"{up['workspace']}/loose\n"
    repo.pibox("verify", "--box", "feature-x")
    inside(repo, "git worktree prune")
    assert repo.git("log", "-1", "--format=%s", cwd=up["workspace"]) == "Parallel"
    assert "main" in repo.json("up", "--worktree", "main", status=1)["error"]["message"]

    repo.git("worktree", "remove", "--force", "--force", up["workspace"])
    assert "is gone" in inside(repo, "true", "--box", "feature-x", status=125).stderr
