"""What pibox mounts, watches and refuses in a repository that the agent has written. git itself is real."""

import os
import shutil
import sys

import pytest

from pibox.project.workspace import Workspace
from pibox.targets.container.mounts import git, git_watch
from tests.support.project import run, write_files

HIDE = "[box]\nhide = ['.env']"


def git_in(folder, *words):
    settings = ["-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "protocol.file.allow=always"]
    return run("git", *settings, "-C", folder, *words)


def repository(folder):
    folder.mkdir(parents=True, exist_ok=True)
    git_in(folder, "init", "--initial-branch=main")
    git_in(folder, "commit", "--allow-empty", "--message=First")
    return folder


def move_git_folder(root, place):
    (root / place).parent.mkdir(exist_ok=True)
    (root / ".git").rename(root / place)
    (root / ".git").write_text(f"gitdir: ./{place}\n")


def mounts_of(folder):
    """Returns whether each mount is read-only."""
    return {mount.target: mount.read_only for mount in git.look(Workspace(folder, None), prepare=True).mounts}


def watching(folder):
    workspace = Workspace(folder, None)
    git_watch.begin(workspace)
    return lambda: git_watch.changed(workspace)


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


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("remote.origin.url", "./evil"),
        ("remote.origin.url", "./a:b"),
        ("remote.other.url", "evil"),
        ("remote.origin.pushurl", "file:///tmp/evil"),
        ("url./tmp/evil.insteadof", "https://a.test/"),
        ("url.file:.pushinsteadof", "https:"),
        ("remote.pushdefault", "evil"),
        ("branch.main.remote", "../evil"),
        ("branch.main.pushremote", "evil"),
        ("core.worktree", "../.."),
        ("lfs.customtransfer.x.path", "evil"),
        ("lfs.customtransfer.x.args", "evil"),
        ("lfs.extension.x.smudge", "evil"),
        ("lfs.standalonetransferagent", "x"),
        ("lfs.https://a.test/.standalonetransferagent", "x"),
    ],
)
def test_a_setting_that_leads_git_to_the_agents_code_is_reported(root, key, value):
    git_in(root, "remote", "add", "origin", "https://a.test/x")
    changed = watching(root)
    git_in(root, "config", key, value)
    assert changed() == [f"{key} in .git/config"]


def test_everyday_settings_are_not_reported(root):
    changed = watching(root)
    for key, value in {
        "remote.origin.url": "https://a.test/x",
        "remote.my/fork.url": "git@a.test:me/x.git",
        "url.ssh://a.test/.insteadOf": "https://a.test/",
        "remote.pushDefault": "my/fork",
        "branch.main.remote": "origin",
        "branch.local.remote": ".",
        "branch.review.pushRemote": "git@a.test:other/x.git",
        "lfs.repositoryformatversion": "0",
    }.items():
        git_in(root, "config", key, value)
    git_in(root, "config", "--file=.git/config.worktree", "branch.main.pushRemote", "origin")
    assert changed() == []


@pytest.mark.parametrize("tree", ["../../../..", "../../../../absent", "../../../link", "../..", "../../hooks"])
def test_a_submodules_working_tree_is_reported_only_if_it_is_unusual(root, tmp_path, tree):
    changed, config = watching(root), "--file=.git/modules/one/config"
    git_in(root, "submodule", "add", repository(tmp_path / "library"), "one")
    git_in(root, "config", config, "remote.origin.url", "https://a.test/x")
    assert changed() == []
    shutil.rmtree(root / "one")
    assert changed() == []
    (root / "link").symlink_to(tmp_path)
    git_in(root, "config", config, "core.worktree", tree)
    assert changed() == ["core.worktree in .git/modules/one/config"]


def test_a_git_folder_inside_the_workspace_is_guarded_and_watched(root):
    move_git_folder(root, "store/.bare")
    read_only = {".git": True, "store": False, "store/.bare": False, "store/.bare/hooks": True}
    assert mounts_of(root) == {f"{root}/{path}": each for path, each in read_only.items()}
    changed = watching(root)
    git_in(root, "config", "core.pager", "evil")
    write_files(root, {"store/.bare/hooks/pre-commit": "", ".git": "gitdir: ./store/.bare\nanother folder to git"})
    assert set(changed()) == {"core.pager in store/.bare/config", "store/.bare/hooks/pre-commit", ".git"}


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
from pibox.targets.container.mounts import git, git_watch, users_git
workspace = Workspace(pathlib.Path.cwd(), None)
git.look(workspace)
users_git.settings_in(workspace.root)
git_watch.begin(workspace)
git.tracked(workspace, [".env"], ignore_failure=True)
print(max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)) // 1024)
"""


@pytest.mark.parametrize("huge", [".git", ".bare/config", ".bare/modules/x/config", ".bare/worktrees/x/gitdir"])
def test_a_huge_file_costs_little_memory(root, huge):
    move_git_folder(root, ".bare")
    write_files(root, {".bare/modules/x/HEAD": "", huge: "[a]\nb = "})
    os.truncate(root / huge, 5 * 2**30)
    assert int(run("sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", MEASURE, cwd=root).stdout) < 600


def test_a_config_that_includes_too_much_is_reported(root):
    changed = watching(root)
    write_files(root, {".git/a": "[include]\n" + "path = b\n" * 1000, ".git/b": f"[a]\nb = {'x' * 100_000}\n"})
    git_in(root, "config", "include.path", "a")
    assert changed() == [".git, which cannot be read"]


def test_worktrees_with_relative_paths_are_mounted_like_the_others(root, tmp_path):
    for folder in (root / "trees/inner", tmp_path / "outer"):
        git_in(root, "worktree", "add", folder)
        own = root / ".git/worktrees" / folder.name
        (own / "gitdir").write_text(os.path.relpath(folder / ".git", own) + "\n")
        (folder / ".git").write_text(f"gitdir: {os.path.relpath(own, folder)}\n")
    assert {path for path in mounts_of(root) if "/.git/worktrees/" in path} == {f"{root}/.git/worktrees/outer"}
    assert mounts_of(tmp_path / "outer").items() >= {(f"{root}/.git", False), (f"{root}/.git/worktrees/outer", False)}
