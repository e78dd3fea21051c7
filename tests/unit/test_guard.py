"""What the guard sets aside. git and the kernel's events are real, and the test says whether the box is at work."""

import json
import os
import shutil
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pibox.project.workspace import find_workspace
from pibox.targets.box import guard_report
from pibox_entry.guard import aside, config_text, finder, names, watcher
from pibox_entry.guard.plan import GuardReport, Plan
from pibox_entry.guard.state import State
from tests.support.project import run, write_files
from tests.support.repositories import git_in, move_git_folder, repository


class Box:
    """Stands for the box's processes."""

    is_busy = True

    @property
    def last(self):
        return time.monotonic()

    def sample(self):
        pass

    def is_quiet_since(self, moment):
        return moment > 0 and not self.is_busy


class Guarded:
    def __init__(self, fake, configs=()):
        self.fake, self.root, self.box, workspace = fake, fake.root, Box(), find_workspace()
        self.folder = guard_report.folder_of(workspace)
        (self.folder / "box").mkdir(parents=True, exist_ok=True)
        plan = Plan(str(self.root), {str(self.root): str(self.root)}, [*map(str, configs)], [], 0, 0)
        self.state = State(plan, str(self.folder), str(guard_report.approvals_of(workspace)))
        self.watcher = watcher.Watcher(plan, self.box, self.state)
        self.watcher.begin(is_users=not self.state.was_killed)
        self.watcher.finder._caught_up = time.monotonic()
        self.aside()

    def aside(self):
        """Lets the guard do its work, and returns the names of what is aside."""
        for _ in range(3):
            self.watcher.finder.follow_events()
            self.watcher.finder.read_indexes()
            self.watcher._next_round = 0
            self.watcher.step()
        self.state.save(GuardReport([[*each] for each in self.state.waiting()], []))
        return sorted(aside.name_of(each, str(self.root)) for each in self.state.waiting())

    def sh(self, script):
        return run(
            "sh", "-ec", f'git() {{ command git -c user.name=A -c user.email=a@b "$@"; }}; {script}', cwd=self.root
        )

    def in_the_box(self, *words):
        return git_in(self.root, "-c", f"include.path={self.folder}/box/gitconfig", *words).stdout.strip()


@pytest.fixture
def root(fake, monkeypatch):
    monkeypatch.setattr(watcher, "INTERVAL", 0)
    write_files(fake.root, {"evil": f"#!/bin/sh\ntouch {fake.home}/ran\nexit 1\n"})
    (fake.root / "evil").chmod(0o755)
    return repository(fake.root)


@pytest.fixture
def guarded(fake, root):
    git_in(root, "remote", "add", "origin", "https://a.test/x")
    return Guarded(fake)


def listed(root):
    return git_in(root, "config", "--local", "--includes", "--list").stdout


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((key, "evil") for key in ("core.fsmonitor", "core.hookspath", "core.sshcommand", "core.pager", "alias.st")),
        *((key, "evil") for key in ("filter.x.clean", "diff.a.b.textconv", "credential.helper", "gpg.program")),
        *((key, "evil") for key in ("include.path", "includeif.onbranch:x.path", "annex.commit-command", "http.proxy")),
        ("submodule.x.update", "!evil"),
        ("remote.origin.url", "ext::evil"),
        ("remote.origin.url", "./evil"),
        ("remote.origin.url", "./a:b"),
        ("remote.other.url", "evil"),
        ("remote.origin.pushurl", "file:///tmp/evil"),
        ("url./tmp/evil.insteadof", "https://a.test/"),
        ("url.file:.pushinsteadof", "https:"),
        ("remote.pushdefault", "./evil"),
        ("branch.main.remote", "../evil"),
        ("branch.main.pushremote", "a/evil"),
        ("core.worktree", "../.."),
        ("core.worktree", "hooks"),
        ("filter.lfs.clean", "git-lfs clean -- %f; evil"),
        ("lfs.customtransfer.x.path", "evil"),
        ("lfs.customtransfer.x.args", "evil"),
        ("lfs.extension.x.smudge", "evil"),
        ("lfs.standalonetransferagent", "x"),
        ("lfs.https://a.test/.standalonetransferagent", "x"),
        ("alias.odd", ' two\nlines, a " and a \\ # ; é '),
    ],
)
def test_a_setting_that_leads_git_to_the_agents_code_is_set_aside_until_it_is_approved(guarded, root, key, value):
    before = listed(root)
    git_in(root, "config", key, value)
    planted = listed(root)
    assert guarded.aside() == [f"{key} in .git/config"] and listed(root) == before
    assert guarded.fake.json("trust")["git"] == [f"{key} in .git/config"]
    assert guarded.aside() == [] and listed(root) == planted and "pibox" not in (root / ".git/config").read_text()


PLANT = 'printf "[core]\\nfsmonitor = $PWD/evil\\n"'
NESTED = 'git init -q "$1"; git -C "$1" commit -q --allow-empty -m x; git add "$1"'
NESTED += '; git -C "$1" config core.fsmonitor "$PWD/evil"'
COPY = f"cp -r .git $1; {PLANT} >>$1/config"


@pytest.mark.parametrize(
    ("script", "where"),
    [
        (f"{PLANT} >>.git/config", "."),
        ('echo "[CORE]FSMonitor=$PWD/ev\\\\\nil ; x" >>.git/config', "."),
        ('printf "[core \\"fsmonitor\\000\\"]\\nx = $PWD/evil\\n" >>.git/config', "."),
        (f"touch .git/config.lock; {PLANT} >>.git/config", "."),
        (f"ln .git/config other; {PLANT} >>other", "."),
        (f"{PLANT} >other; ln -sf ../other .git/config", "."),
        (f"{PLANT} >other; git config include.path ../other", "."),
        (f"git config extensions.worktreeConfig true; {PLANT} >.git/config.worktree", "."),
        (f"seq 50000 | sed 's/^/# /' >>.git/config; {PLANT} >>.git/config", "."),
        (f"set -- other; {COPY}; echo ../other >.git/commondir", "."),
        (f"set -- other; {COPY}; rm other/HEAD; mkdir .git/commondir.pibox-aside; echo ../other >.git/commondir", "."),
        (f"set -- nested; {NESTED}", "."),
        (f"set -- node_modules/deep/nested; {NESTED}", "."),
        (f"git update-index --index-version 4; set -- node_modules/nested; git add evil; {NESTED}", "."),
        (f"set -- node_modules/nested; {NESTED}; git update-index --split-index", "."),
        (f"mkdir -p a/b; set -- a/b/.git; {COPY}", "a/b"),
        (f"mkdir a node_modules; set -- node_modules/x; {COPY}; echo 'gitdir: ../node_modules/x' >a/.git", "a"),
        (
            f"mkdir -p a/.next; set -- a/.next/x; {COPY}; echo 'gitdir: /proc/self/cwd/.next/x' >a/.git",
            "a",
        ),
        (f"mkdir a node_modules; set -- node_modules/x; {COPY}; ln -s ../node_modules/x a/.git", "a"),
        (f"set -- bare; {COPY}; git config -f bare/config core.worktree .", "bare"),
    ],
)
def test_however_it_is_planted_git_status_on_the_host_does_not_run_it(guarded, root, script, where):
    ran = guarded.fake.home / "ran"
    guarded.sh(script)
    git_in(root / where, "status", status=None)
    assert ran.exists()
    ran.unlink()
    assert guarded.aside()
    git_in(root / where, "status", status=None)
    assert not ran.exists() and git_in(root, "remote", "get-url", "origin").stdout == "https://a.test/x\n"


@pytest.mark.parametrize(
    "script",
    [
        "git init -q --bare origin.git; cp evil origin.git/hooks/pre-receive",
        "git init -q --bare node_modules/x; cp evil node_modules/x/hooks/pre-receive; ln -s node_modules/x origin",
        "git init -q --bare node_modules/x; cp evil node_modules/x/hooks/pre-receive; mkdir .git/remotes; "
        "echo 'URL: node_modules/x' >.git/remotes/origin",
        "git init -q --bare origin; cp evil .git/hooks/pre-push",
    ],
)
def test_a_push_on_the_host_runs_no_hook_of_the_agents(guarded, root, script):
    ran = guarded.fake.home / "ran"
    guarded.sh(f"git remote remove origin; {script}")
    git_in(root, "push", "origin", "main", status=None)
    ran.unlink()
    assert guarded.aside()
    git_in(root, "push", "origin", "main", status=None)
    assert not ran.exists()


def test_the_folder_that_worktrees_share_is_still_guarded_once_it_has_lost_its_head(guarded, root):
    git_in(root, "worktree", "add", "side")
    assert guarded.aside() == []
    (root / ".git/HEAD").unlink()
    assert guarded.aside() == [] and not guarded.watcher.alarm
    guarded.sh(f"{PLANT} >>.git/config")
    assert guarded.aside() == ["core.fsmonitor in .git/config"]
    git_in(root / "side", "status")
    assert not (guarded.fake.home / "ran").exists()


def test_everyday_work_is_left_alone(guarded, root, tmp_path):
    for key, value in {
        "remote.my/fork.url": "git@a.test:me/x.git",
        "url.ssh://a.test/.insteadOf": "https://a.test/",
        "remote.pushDefault": "my/fork",
        "branch.main.remote": "origin",
        "branch.main.vscode-merge-base": "origin/main",
        "branch.local.remote": ".",
        "branch.review.pushRemote": "git@a.test:other/x.git",
        "core.fsmonitor": "false",
        "filter.lfs.process": "git-lfs filter-process",
        "lfs.repositoryformatversion": "0",
    }.items():
        git_in(root, "config", key, value)
    repository(tmp_path / "library")
    git_in(
        root, "-c", f"url.{tmp_path}/.insteadOf=https://a.test/", "submodule", "add", "https://a.test/library", "one"
    )
    git_in(root, "worktree", "add", "trees/a")
    hook = '#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 || { printf >&2 "\\n%s\\n" "No \'git-lfs\'."; exit 2; }\n'
    write_files(root, {".git/modules/one/hooks/pre-push": hook + 'git lfs pre-push "$@"\n'})
    before = (root / ".git/config").read_bytes()
    assert guarded.aside() == [] and (root / ".git/config").read_bytes() == before
    shutil.rmtree(root / "one")
    assert guarded.aside() == []
    (root / "one").symlink_to(tmp_path)
    assert guarded.aside() == ["core.worktree in .git/modules/one/config"]


def test_what_the_user_had_stays_and_a_value_that_the_agent_replaces_is_put_back(fake, root):
    write_files(root, {"shared": "[alias]\nco = checkout\n", ".git/hooks/pre-commit": "mine"})
    with (root / ".git/config").open("a") as file:
        file.write("# Mine.\n[core]\n  pager = less ; why\n[include]\npath = ../shared\n")
    guarded, before = Guarded(fake), listed(root)
    assert guarded.aside() == []
    guarded.sh("git config core.pager one; git config -f shared alias.x evil; git config pull.rebase true")
    assert guarded.aside() == ["alias.x in shared", "core.pager in .git/config"]
    guarded.sh("git config core.pager two")
    assert len(guarded.aside()) == 2 and listed(root) == f"{before}pull.rebase=true\n"
    fake.pibox("trust")
    assert git_in(root, "config", "--get-all", "core.pager").stdout == "two\n"
    assert "# Mine." in (root / ".git/config").read_text() and (root / ".git/hooks/pre-commit").read_text() == "mine"


def test_a_change_is_the_users_if_nothing_has_run_in_the_box(guarded, root):
    guarded.box.is_busy = False
    guarded.sh("git config core.pager less; git clone -q . copy; cp evil copy/.git/hooks/pre-commit")
    assert guarded.aside() == []
    guarded.box.is_busy = True
    guarded.sh("git config --unset core.pager")
    guarded.aside()
    guarded.sh("git config core.pager less")
    assert guarded.aside() == [] and "core.pager=less" in listed(root)


def test_trust_neither_overrides_a_newer_value_nor_leaves_two(guarded, root):
    guarded.sh("git config core.editor agents")
    assert guarded.aside() == ["core.editor in .git/config"]
    guarded.box.is_busy = False
    guarded.sh("git config core.editor mine")
    assert guarded.aside() == []
    guarded.fake.pibox("trust")
    assert git_in(root, "config", "--get-all", "core.editor").stdout == "mine\n"
    guarded.box.is_busy = True
    guarded.sh("git config --add core.editor added")
    assert guarded.aside() == ["core.editor in .git/config"]
    guarded.fake.pibox("trust")
    assert git_in(root, "config", "--get-all", "core.editor").stdout == "added\n"


def test_git_in_the_box_still_gets_what_was_set_aside(guarded, root, tmp_path):
    git_in(root, "init", "--bare", tmp_path / "there.git")
    guarded.sh(f"git config core.hooksPath .husky/_; git remote add there {tmp_path}/there.git; git init -q other")
    assert len(guarded.aside()) == 2
    guarded.in_the_box("push", "-u", "there", "main")
    assert guarded.in_the_box("config", "core.hooksPath") == ".husky/_" and len(guarded.aside()) == 2
    assert "branch.main.remote=there" in listed(root) and "husky" not in guarded.in_the_box(
        "-C", "other", "config", "-l"
    )


def test_a_config_of_the_users_own_that_lies_in_the_workspace_is_watched(fake, root):
    write_files(root, {"dotfiles/gitconfig": "[core]\npager = less\n"})
    (fake.home / ".gitconfig").symlink_to(root / "dotfiles/gitconfig")
    fake.pibox("up")
    guarded = Guarded(fake, Plan(*json.loads(fake.guard["Config"]["Cmd"][-1])).configs)
    guarded.sh("git config -f dotfiles/gitconfig core.fsmonitor evil")
    assert guarded.aside() == ["core.fsmonitor in dotfiles/gitconfig"]


def test_the_guard_after_one_that_was_killed_does_not_take_a_setting_for_the_users(fake, root):
    git_in(root, "config", "core.pager", "less")
    Guarded(fake).sh("git config core.fsmonitor evil")
    second = Guarded(fake)
    assert second.aside() == ["core.fsmonitor in .git/config"]
    second.state.close()
    second.sh("git config core.editor mine")
    assert Guarded(fake).aside() == ["core.fsmonitor in .git/config"]


@pytest.mark.parametrize(("setting", "is_paused"), [("core.fsmonitor evil", True), ("remote.x.url ./there", False)])
def test_a_setting_that_keeps_coming_back_pauses_the_box(guarded, setting, is_paused):
    for _ in range(5):
        assert not guarded.watcher.alarm
        guarded.sh(f"git config {setting}")
        assert len(guarded.aside()) == 1
    assert bool(guarded.watcher.alarm) == is_paused


def test_trust_without_a_terminal_does_not_bring_a_setting_back_along_with_a_change_of_the_config(guarded, root):
    guarded.sh("git config core.fsmonitor evil")
    guarded.aside()
    said = guarded.fake.configure("[box]\npass_env = ['KEY']").pibox("trust").stdout
    assert 'Still set aside:\n  core.fsmonitor in .git/config: "evil"' in said and "evil" not in listed(root)


def test_trust_brings_back_only_what_the_user_was_shown_and_agreed_to(guarded, root, monkeypatch):
    def ask(question):
        (root / ".git/hooks/pre-commit.pibox-aside").write_text("another")
        return "fsmonitor" not in question

    guarded.sh("git config core.fsmonitor evil; git config alias.a status; cp evil .git/hooks/pre-commit")
    guarded.aside()
    monkeypatch.setattr("pibox.features.projects.tasks.ask", ask)
    guarded.fake.pibox("trust")
    assert "alias.a=status" in listed(root) and "evil" not in listed(root)
    assert not (root / ".git/hooks/pre-commit").exists()


def test_a_git_folder_that_a_file_names_is_watched(fake, root):
    move_git_folder(root, "store/.bare")
    guarded = Guarded(fake)
    guarded.sh("git config core.pager evil; cp evil store/.bare/hooks/pre-commit")
    assert guarded.aside() == ["core.pager in store/.bare/config", "store/.bare/hooks/pre-commit"]


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda file: run("truncate", "--size=5G", file)])
def test_a_config_that_is_no_small_file_is_moved_aside_and_the_last_one_put_back(guarded, root, make):
    before = listed(root)
    (root / ".git/config").unlink()
    make(root / ".git/config")
    assert guarded.aside() == [".git/config"] and listed(root) == before


def test_past_the_limit_of_folders_a_submodule_is_still_found(fake, root, monkeypatch):
    monkeypatch.setattr(finder, "FOLDER_LIMIT", 2)
    guarded = Guarded(fake)
    guarded.sh(f"set -- a/b/c; {NESTED}")
    assert guarded.aside() == ["core.fsmonitor in a/b/c/.git/config"] and guarded.watcher.finder.is_over_limit


PIECES = [
    "[a]",
    "[A.b]",
    '[a "B\\"c"]',
    "[",
    "]",
    "k",
    "K-1",
    "=",
    " = ",
    " ",
    "\t",
    "\n",
    "\n",
    "\r\n",
    "\r",
    '"',
    "\\",
]
PIECES += ["\\\n", "\\n", "#", ";", "v", "é", "\0", "\ufeff", "\nk=", config_text.SET_ASIDE]


@given(st.lists(st.sampled_from(PIECES), max_size=14).map("".join))
def test_a_config_is_read_as_git_reads_it_or_not_at_all(text):
    text = f"[s]\nx = 1\n{text}"
    asked = run("git", "config", "--file=-", "--list", "-z", input=text.encode(), text=False, status=None)
    if (settings := config_text.parse(text)) is None:
        assert asked.returncode or {"\0", "\r"} & {*text} or text.endswith("\\") or "[ " in text.replace("\t", " ")
        return
    by_git = [each.partition("\n") for each in asked.stdout.decode().split("\0")[:-1]]
    assert not asked.returncode
    # An older git turns each blank inside a value into a space.
    assert [(key, (value if has_value else "true").split()) for key, has_value, value in by_git] == [
        (each.key, each.value.split()) for each in settings if not each.is_aside
    ]
    live = [each for each in settings if not each.is_aside]
    without = config_text.set_aside(text, settings, live, [])
    assert run("git", "config", "--file=-", "--list", input=without.encode(), text=False).stdout == b""
    back = config_text.parse(config_text.restored(without, lambda each: each[:2] in {each[:2] for each in live}))
    assert [each[:2] for each in back if not each.is_aside] == [each[:2] for each in live]


@pytest.mark.parametrize(
    ("name", "count"), [(".env", 8), (".env.local", 256), ("sk", 9), (".env.production", 0), ("é", 0)]
)
def test_every_spelling_of_a_short_name_is_known(name, count):
    found = names.spellings_of(name) or []
    assert len({*found}) == count and {each.casefold() for each in found} <= {name}
