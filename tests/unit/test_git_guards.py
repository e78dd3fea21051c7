"""What pibox mounts and refuses in a repository that the agent has written. git itself is real."""

import os
import shutil
import sys

import pytest

from pibox.project.workspace import Workspace
from pibox.targets.box import git
from tests.support.project import run, write_files
from tests.support.repositories import git_in, move_git_folder, repository

HIDE = "[box]\nhide = ['.env']"


def mounts_of(folder):
    """Returns whether each mount is read-only."""
    return {mount.target: mount.read_only for mount in git.look(Workspace(folder, None), prepare=True).mounts}


@pytest.fixture
def root(fake):
    return repository(fake.root)


@pytest.mark.parametrize("damaged", [".git/index", ".git/HEAD", ".git/config", ".bare/index", ".bare/HEAD"])
def test_nothing_is_hidden_in_a_repository_that_git_cannot_read(fake, root, damaged):
    write_files(root, {".env": "KEY=1"})
    git_in(root, "add", ".env")
    if damaged.startswith(".bare"):
        move_git_folder(root, ".bare")
    write_files(root, {damaged: "[damaged"})
    error = fake.local(HIDE).json("up", status=1)["error"]
    assert error["code"] == "git" and "git could not be asked" in error["message"] and "git ls-files" in error["hint"]
    assert fake.local("[box]\nprivate = ['node_modules']").json("up")["state"] == "running"


@pytest.mark.parametrize("files", [{}, {".git": "gitdir: /no/such/folder\n"}, {".git": ""}, {".git/HEAD": ""}])
def test_a_file_is_hidden_in_a_workspace_that_is_no_repository(fake, files):
    write_files(fake.root, {".env": "KEY=1", **files})
    assert fake.local(HIDE).json("up")["state"] == "running"


def test_a_machine_without_git_tracks_nothing(root, tmp_path, monkeypatch):
    (tmp_path / "sh").symlink_to(shutil.which("sh"))
    monkeypatch.setenv("PATH", str(tmp_path))
    assert git.tracked(Workspace(root, None), [".env"]) == []


def test_a_git_folder_inside_the_workspace_is_guarded(root):
    move_git_folder(root, "store/.bare")
    read_only = {".git": True, "store": False, "store/.bare": False, "store/.bare/hooks": True}
    assert mounts_of(root) == {f"{root}/{path}": each for path, each in read_only.items()}


@pytest.mark.parametrize(("hidden", "is_mounted"), [("store", False), ("store/secret", True)])
def test_a_git_folder_inside_the_workspace_uncovers_no_hidden_path(fake, root, hidden, is_mounted):
    move_git_folder(root, "store/.bare")
    write_files(root, {"store/secret": ""})
    fake.local(f"[box]\nhide = ['{hidden}']").pibox("up")
    targets = [mount["Destination"] for mount in fake.box["Mounts"]]
    assert len(targets) == len(set(targets)) and (f"{root}/store/.bare" in targets) == is_mounted


@pytest.mark.parametrize("above_is_a_repository", [False, True])
@pytest.mark.parametrize("forged", ["mine", "other", "other/worktrees/x", "other/deep/worktrees/x", "other/deep"])
def test_a_forged_git_folder_gets_nothing_outside_the_workspace(root, tmp_path, forged, above_is_a_repository):
    parent = tmp_path / "data/worktrees"
    mine, own = parent / "mine", parent / forged
    git_in(root, "worktree", "add", parent / "other")
    for folder in (own, parent / "other", parent / "other/deep"):
        write_files(folder, {"HEAD": "", "objects/x": "", "refs/x": "", "config": f"[core]\nworktree = {mine}\n"})
    if above_is_a_repository:
        git_in(parent.parent, "init", "--bare", "--template=")
    write_files(own, {"gitdir": f"{mine}/.git\n", "commondir": "../..\n"})
    write_files(mine, {".git": f"gitdir: {own}\n"})
    before = set(tmp_path.rglob("*"))
    assert mounts_of(mine) == {f"{mine}/.git": True} and set(tmp_path.rglob("*")) == before


def test_no_repository_among_piboxs_own_worktrees_is_mounted(root, tmp_path):
    parent = tmp_path / "pibox/worktrees"
    git_in(repository(parent / "other"), "worktree", "add", parent / "mine")
    assert mounts_of(parent / "mine") == {f"{parent}/mine/.git": True}


@pytest.mark.parametrize("layout", ["plain", "bare", "dot-bare"])
def test_a_real_linked_worktree_beside_its_repository_is_mounted(root, tmp_path, layout):
    main, linked = tmp_path / "worktrees/main", tmp_path / "worktrees/linked"
    git_in(root, "clone", *(["--bare"] if layout == "bare" else []), ".", main)
    if layout == "dot-bare":
        move_git_folder(main, ".bare")
    git_in(main, "worktree", "add", linked)
    common = {"plain": main / ".git", "bare": main, "dot-bare": main / ".bare"}[layout]
    assert mounts_of(linked).items() >= {(str(common), False), (f"{common}/hooks", True)}


def test_a_real_submodule_under_a_folder_named_worktrees_is_mounted(root, tmp_path):
    git_in(root, "submodule", "add", repository(tmp_path / "library"), "worktrees/one")
    assert mounts_of(root / "worktrees/one")[f"{root}/.git/modules/worktrees/one/hooks"] is True


MEASURE = """
import contextlib, pathlib, resource
from pibox.core.errors import StepFailed
from pibox.project.workspace import Workspace
from pibox.targets.box import git
workspace = Workspace(pathlib.Path.cwd(), None)
git.look(workspace)
git.settings_in(workspace.root)
git.tracked(workspace, [".env"], ignore_failure=True)
print(max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)) // 1024)
"""


@pytest.mark.parametrize("huge", [".git", ".bare/config", ".bare/modules/x/config", ".bare/worktrees/x/gitdir"])
def test_a_huge_file_costs_little_memory(root, huge):
    move_git_folder(root, ".bare")
    write_files(root, {".bare/modules/x/HEAD": "", huge: "[a]\nb = "})
    os.truncate(root / huge, 5 * 2**30)
    assert int(run("sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", MEASURE, cwd=root).stdout) < 600


def test_worktrees_with_relative_paths_are_mounted_like_the_others(root, tmp_path):
    for folder in (root / "trees/inner", tmp_path / "outer"):
        git_in(root, "worktree", "add", folder)
        own = root / ".git/worktrees" / folder.name
        (own / "gitdir").write_text(os.path.relpath(folder / ".git", own) + "\n")
        (folder / ".git").write_text(f"gitdir: {os.path.relpath(own, folder)}\n")
    assert {path for path in mounts_of(root) if "/.git/worktrees/" in path} == {f"{root}/.git/worktrees/outer"}
    assert mounts_of(tmp_path / "outer").items() >= {(f"{root}/.git", False), (f"{root}/.git/worktrees/outer", False)}
