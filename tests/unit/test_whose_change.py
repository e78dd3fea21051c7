"""`undo` takes back what the agent did, and nothing of the user's. git is real."""

import os
import random
import shutil
import time
from functools import partial

import pytest

from devtools.programs import from_conda
from pibox_entry.snapshots import authors, session, undoing
from tests.support.snapshots import Place, changes, killed_before_step, new_place, not_undone

START = "git init -q -b main {}; seq 9 >a; seq 9 >b; git add .; git commit -qm one"


@pytest.fixture
def place(monkeypatch):
    monkeypatch.setattr(session, "DYING_TIME", 0)
    with new_place() as made:
        made.sh(START.format(""))
        yield made


def test_the_users_files_and_commits_stay_whenever_they_were_made(place):
    pi = place.pi()
    with pi.prompt():
        place.sh("echo 1 >early; git add early; git commit -qm early")
        with pi.tool():
            place.sh("echo agent >new; rm b")
        place.sh("echo 1 >between; git add between; git commit -qm between")
        with pi.tool():
            place.sh("sed -i 1d a; git add a")
    place.sh("echo 1 >after")
    by = {each["path"]: each["by"] for each in place.diff(everything=True)["changes"]}
    assert by == {"a": "agent", "b": "agent", "new": "agent", "early": "you", "between": "you", "after": "you"}
    undone = place.undo()
    assert changes(undone) == {"a": "modified", "b": "removed", "new": "added"}
    assert (undone["kept"], undone["kept_in_git"], undone["not_undone"]) == (
        ["after", "between", "early"],
        ["main"],
        [],
    )
    assert place.sh("git status -s; git log --format=%s").split() == ["??", "after", "between", "early", "one"]
    place.undo(everything=True)
    assert place.sh("git status -s; git log --format=%s; git reflog | grep -c between").split() == ["one", "1"]


@pytest.mark.parametrize(
    ("agent", "user", "result", "is_left"),
    [
        ("sed -i s/1/agent/ a", "sed -i s/9/user/ a", "1 2 3 4 5 6 7 8 user", False),
        ("sed -i s/1/agent/ a", "sed -i s/agent/user/ a", "user 2 3 4 5 6 7 8 9", True),
        ("sed -i s/1/agent/ a", "git checkout -q a", "1 2 3 4 5 6 7 8 9", False),
        ("sed -i s/1/agent/ a", "rm a", "", False),
        ("chmod +x a", "echo user >a", "user", False),
        ("rm a", "echo user >a", "user", True),
        ("printf '\\0' >>a", "echo user >a", "user", True),
        ("rm a; mkdir a", "echo user >a/x", "", True),
    ],
)
def test_a_file_that_both_have_changed_is_merged_or_left(place, agent, user, result, is_left):
    place.agent_does(agent, "rm b")
    place.sh(user)
    before, undone = place.state(), place.undo()
    assert [*not_undone(undone)] == ["a"] * is_left
    assert place.sh("[ ! -f a ] || [ -x a ] || cat a; test -f b").split() == result.split()
    place.undo(snapshot=undone["saved"])
    assert place.state() == before


def test_the_patch_of_a_file_that_both_have_changed_has_only_the_agents_lines(place):
    place.agent_does("sed -i s/1/agent/ a")
    place.sh("sed -i s/9/user/ a")
    found = place.diff()
    assert (found["changes"][0]["by"], "+agent" in found["patch"], "+user" in found["patch"]) == ("both", True, False)


def test_a_folder_of_the_agents_stays_for_the_users_file_and_one_that_the_user_deleted_comes_back(place):
    place.sh("mkdir -p old/deep; echo 1 >old/deep/x")
    place.agent_does("mkdir new; echo 1 >new/agents; rm old/deep/x")
    place.sh("echo 1 >new/mine; rm -r old")
    before, undone = place.state(), place.undo()
    assert (undone["not_undone"], place.sh("find new old -type f").split()) == ([], ["new/mine", "old/deep/x"])
    place.undo(snapshot=undone["saved"])
    assert place.state() == before


@pytest.mark.parametrize(
    "agent",
    [
        "git commit -qam agent",
        "git switch -qc fix; git commit -qam agent",
        "git switch -q --detach; git commit -qam agent",
    ],
)
@pytest.mark.parametrize("user", ["", "git switch -qc mine;"])
def test_with_the_users_commits_on_top_it_prints_a_revert_that_works(place, agent, user):
    place.agent_does(f"sed -i 1d a; {agent}", "rm b")
    place.sh(f"{user} echo 1 >mine; git add mine; git commit -qm mine")
    tip, left = place.sh("git rev-parse HEAD"), not_undone(place.undo())
    assert ("a" in left, place.sh("git status -s; git rev-parse HEAD")) == (True, tip)
    (advice,) = [reason for reason in left.values() if "git revert" in reason]
    place.sh(f"{advice.partition('run: ')[2]} --no-edit; seq 9 | cmp - a; test -f mine")


@pytest.mark.parametrize("mine", ["echo mine >b; echo mine >new", "sed -i s/9/mine/ a"])
def test_no_revert_is_advised_for_a_commit_that_has_the_users_work_too(place, mine):
    place.sh(mine)
    place.agent_does("sed -i s/1/agent/ a; git add -A; git commit -qm agent")
    place.sh("git commit -q --allow-empty -m mine")
    lines = place.sh("grep -r mine a b; cat new 2>&1 || true")
    ((path, reason),) = not_undone(place.undo()).items()
    assert (path, "also have your changes" in reason) == ("main", True)
    assert place.sh("! grep agent a; grep -r mine a b; cat new 2>&1 || true") == lines


@pytest.mark.parametrize("agent", ["git switch -q other", "git merge -q other"])
def test_the_users_commits_that_the_agent_only_brought_in_stay_in_the_files(place, agent):
    place.sh("git switch -qc other; echo 1 >feature; git add feature; git commit -qm feature; git switch -q main")
    place.agent_does(agent, "rm b")
    place.sh("git commit -q --allow-empty -m mine")
    left = not_undone(place.undo())
    assert ("feature" in left, "revert" in str(left), place.sh("git status -s")) == (True, False, "")


def test_a_change_of_the_agents_that_the_user_has_moved_or_stashed_is_named(place):
    place.agent_does("echo agent | tee -a a >b")
    place.sh("mv a moved; git stash -q -- b")
    undone = place.undo()
    assert (not_undone(undone), undone["replaced"]) == ({"a": "It has been moved to moved since."}, ["b"])


def test_the_agents_commit_on_top_of_the_users_goes_and_the_work_that_it_swept_up_stays(place):
    pi = place.pi()
    pi.does("echo 1 >first")
    place.sh("git commit -qm mine --allow-empty; echo draft >>b")
    pi.does("git add -A; git commit -qm agent")
    tip = place.sh("git rev-parse HEAD")
    assert place.undo()["not_undone"] == []
    assert place.sh("git log --format=%s; git status -s").split() == ["mine", "one", "M", "b"]
    assert tip in place.sh(f"{DESTROY}; git rev-list --all")


def test_what_the_user_has_committed_of_the_agents_work_stays_in_the_commit(place):
    place.agent_does("sed -i 1d a; git add a")
    place.sh("git commit -qm mine")
    assert place.undo()["not_undone"] == []
    assert place.sh("git log -1 --format=%s; git diff --cached; git diff --name-only").split() == ["mine", "a"]


NESTED = "git init -q -b main lib; cd lib; echo 1 >x; git add x; git commit -qm 1; git commit -qm 2 --allow-empty"
STASHES = "echo 2 >a; git stash -q; sleep 1; echo 3 >a; git stash -q"
SUBMODULE = 'git clone -q . ../lib; git -c protocol.file.allow=always submodule add -q "$PWD/../lib" vendor/lib'
MERGE = "git switch -qc other; echo 1 >a; git commit -qam 1; git switch -q main; echo 2 >a; git commit -qam 2"
DESTROY = "git reflog expire --expire=now --all; git gc -q --prune=now"


@pytest.mark.parametrize(
    ("before", "agent", "named"),
    [
        (NESTED, "git -C lib reset -q --hard HEAD~", ["main in lib"]),
        (f"{NESTED}; echo 2 >x; git stash -q", "git -C lib stash drop -q", ["stash"]),
        (STASHES, "git stash drop -q 'stash@{1}'", ["stash"]),
        ("echo draft >a; git add a; echo more >>a", "git stash -q", ["stash"]),
        (SUBMODULE, "git -C vendor/lib commit -q --allow-empty -m two", ["main in vendor/lib"]),
        (
            "git branch x/y; git tag -am tag v1; git pack-refs --all",
            "git branch -qD x/y; git branch x; git tag -d v1",
            ["x", "x/y", "tag v1"],
        ),
        ("git commit -q --allow-empty -m two", f"git reset -q --hard HEAD~; {DESTROY}", ["main"]),
        (
            "echo 1 >c; git add c; git update-index --skip-worktree a; git pack-refs --all",
            "rm -rf .git",
            ["HEAD", "main"],
        ),
        ("git update-index --split-index", "echo junk >.git/index", []),
        (MERGE, "git merge -q other || true", []),
        (f"{MERGE}; git merge -q other || true", "git merge --abort", []),
        ("", "git worktree add -q side; git -C side commit -q --allow-empty -m side", ["side", "HEAD in side"]),
        ("", f"{NESTED}; git gc -q", ["HEAD in lib", "main in lib"]),
        ("", "git clone -q . copy", ["HEAD in copy", "main in copy"]),
    ],
)
def test_git_is_refs_and_an_index_in_every_repository(place, before, agent, named):
    place.sh(before)
    wanted = place.state()
    place.agent_does(agent)
    undone = place.undo()
    assert [
        each["name"].partition(" ")[0] if "stash" in named else each["name"] for each in undone["branches"]
    ] == named
    assert (undone["not_undone"], place.state()) == ([], wanted)
    assert place.undo(snapshot=undone["saved"])["not_undone"] == []
    assert place.state() != wanted
    assert (place.undo()["not_undone"], place.state()) == ([], wanted)


@pytest.mark.parametrize("option", ["--object-format=sha256", "--ref-format=reftable"])
@pytest.mark.parametrize(
    "agent", ["git switch -qc fix; git rm -q a; git commit -qm two; git branch -qD main", "rm -rf .git"]
)
def test_other_kinds_of_repository(tmp_path, monkeypatch, option, agent):
    monkeypatch.setenv("PATH", f"{from_conda('git').parent}:{os.environ['PATH']}")
    place = Place(tmp_path.resolve())
    place.sh(START.format(option))
    wanted = place.state()
    place.agent_does(agent)
    assert (place.undo()["not_undone"], place.state()) == ([], wanted)


def test_nothing_that_the_repository_names_is_run(place):
    hook = "printf '#!/bin/sh\\ntouch %s/ran\\n' $HOME >.git/hooks/reference-transaction; chmod +x .git/hooks/*"
    pi = place.pi()
    last = pi.does("git rm -q a; git commit -qm two")
    pi.does(f'{hook}; git config core.fsmonitor "$PWD/.git/hooks/reference-transaction"')
    assert (place.undo(snapshot=last)["not_undone"], (place.home / "ran").exists()) == ([], False)
    assert (place.sh("git status -s"), (place.home / "ran").exists()) == ("", True)


def test_a_repository_of_the_agents_stays_once_the_user_has_worked_in_it(place):
    place.agent_does(NESTED)
    place.sh("git -C lib commit -q --allow-empty -m mine")
    assert "lib/.git" in not_undone(place.undo())
    assert place.sh("git -C lib fsck; git -C lib log --format=%s").split() == ["mine", "2", "1"]


def test_no_object_is_deleted_no_lock_comes_back_and_the_users_gc_loses_nothing(place):
    place.sh("git commit -q --allow-empty -m two; touch .git/index.lock")
    pi, wanted = place.pi(), place.sh("git rev-parse HEAD")
    with pi.prompt(), pi.tool():
        blob = place.sh("rm .git/index.lock; git reset -q --hard HEAD~; echo for a run | git hash-object -w --stdin")
    place.undo(everything=True)
    place.sh(f"git cat-file -e {blob}; test ! -e .git/index.lock")
    pi.does("git reset -q --hard HEAD~")
    place.sh(DESTROY)
    place.undo()
    assert place.sh("git fsck --no-dangling; git rev-parse HEAD") == wanted


def test_a_git_that_is_at_work_is_not_disturbed(place, monkeypatch):
    monkeypatch.setattr("pibox_entry.snapshots.git.LOCK_WAIT", 0)
    place.agent_does("git rm -q a")
    place.sh("echo theirs >.git/index.lock")
    assert "index.lock" in not_undone(place.undo())[".git/index"]
    assert place.sh("cat .git/index.lock; rm .git/index.lock; test -f a") == "theirs"
    assert (place.undo()["not_undone"], place.sh("git status -s")) == ([], "")


@pytest.mark.parametrize("everything", [False, True])
def test_the_branch_of_a_run_and_a_worktree_elsewhere_are_never_the_agents(place, everything):
    place.agent_does("""git branch pibox/run $(git commit-tree -p main -m run main^{tree})
        git worktree add -q ../theirs
        git -C ../theirs commit -q --allow-empty -m theirs; git commit -q --allow-empty -m agent""")
    undone = place.undo(everything=everything)
    assert {"pibox/run", "theirs"} < {*undone["kept_in_git"]}
    assert [each["name"] for each in undone["branches"]] == ["main"]
    logs = "git fsck --no-dangling; git -C ../theirs log --format=%s; git log --format=%s pibox/run main"
    assert place.sh(logs).split() == ["theirs", "one", "run", "one"]


def test_for_an_agent_in_a_worktree_a_commit_in_the_main_folder_is_the_users(place):
    main = place.root
    place.sh("git worktree add -q ../side")
    place.root = main.parent / "side"
    place.agent_does("git rm -q a; git commit -qm agent; cd ../work; git rm -q b; git commit -qm mine")
    assert [each["name"] for each in place.undo()["branches"]] == ["side"]
    assert place.sh("git status -s; git -C ../work status -s; git log --format=%s main").split() == ["mine", "one"]
    place.agent_does("git branch -f other; git update-ref refs/heads/main HEAD")
    assert [each["name"] for each in place.undo()["branches"]] == ["main", "other"]


def test_the_default_is_the_last_session_that_changed_something_and_a_second_undo_does_nothing(place):
    place.agent_does("echo 1 >older")
    wanted = place.agent_does("rm a")
    place.agent_does("ls; git status; touch temporary", "rm temporary")
    assert (place.undo()["snapshot"]["id"], place.sh("ls").split()) == (wanted, ["a", "b", "older"])
    assert place.undo()["saved"] is None


def test_two_sessions_overlap_and_each_has_its_own_changes(place):
    first, second = place.pi(), place.pi()
    with first.prompt("one"), first.tool():
        place.sh("echo 1 >first")
        second.does("echo 1 >second")
        assert place.undo()["error"]["code"] == "busy"
        child = place.pi(session=first.id, is_child=True)
        child.ask("prompt", text="", parent=first.keeper.live.step)
        with child.tool():
            place.sh("echo 1 >childs")
        child.end()
    listed = [
        [each["id"], *((p["text"], p["changed"]) for p in each["prompts"])] for each in place.ask("list")["snapshots"]
    ]
    assert listed == [[second.id, ("echo 1 >second", {"added": 1})], [first.id, ("one", {"added": 2})]]
    undone = place.undo()  # the first has changed something last
    assert ([*changes(undone)], undone["kept"]) == (["childs", "first"], ["second"])


def test_inside_pi_one_prompt_after_the_other_goes_back(place):
    pi, states = place.pi(), []
    for number in (1, 5, 9):
        states.append(place.state())
        pi.does(f"sed -i s/{number}/x/ a; git commit -qam {number}")
    pi.does("true")
    while last := pi.ask("last_prompt"):
        assert (pi.ask("undo", prompt=last["prompt"])["not_undone"], place.state()) == ([], states.pop())
    assert states == []
    pi.does("rm a", "rm b")
    undone = pi.ask("undo", marks=[pi.mark])
    assert (changes(undone), pi.ask("undone", marks=[pi.mark])["undos"]) == ({"b": "removed"}, [undone["saved"]])
    place.undo(snapshot=undone["saved"])
    assert pi.ask("undone", marks=[pi.mark])["undos"] == []


def test_a_box_can_ask_for_nothing_but_the_agents_own_changes(place):
    pi = place.pi()
    prompt = pi.does("rm a")
    place.sh("rm b")
    undo = pi.ask("undo", prompt=prompt)["saved"]
    before = place.state(), place.ask("list")
    for request, arguments in [
        ("undo", {"prompt": undo}),
        ("undo", {"prompt": prompt, "everything": True}),
        ("undo", {"prompt": prompt, "part": "home"}),
        ("undo", {"marks": [None]}),
        ("undo", {}),
        ("close", {}),
        ("_become", {"folder": "/"}),
    ]:
        assert "error" in pi.ask(request, **arguments)
    place.pi(session=pi.id).end()  # which does not replace that session's first checkpoint
    assert (place.state(), place.ask("list")) == before
    assert changes(place.diff(snapshot=pi.id, everything=True)) == {"b": "removed"}


def test_after_a_crash_only_what_changed_while_the_tool_lived_is_the_agents(place, monkeypatch):
    monkeypatch.setattr(authors, "SLACK", 0.2)
    place.sh("mkdir d")
    pi = place.pi()
    pi.begin_tool()
    place.sh("echo 1 >d/agents")
    pi.crash()
    time.sleep(0.4)
    place.sh("echo 1 >mine; rm a")
    undone = place.undo()
    assert (changes(undone), undone["kept"]) == ({"d/agents": "added"}, ["a", "mine"])


def test_a_killed_undo_is_finished_only_where_nothing_has_changed_since(place, monkeypatch):
    place.agent_does("for name in a b c; do echo agent >$name; done; git add .; git commit -qm agent")
    with monkeypatch.context() as killing:
        killing.setattr(undoing.Writer, "run", lambda _: os._exit(9))
        assert killed_before_step(-1, place.undo)
    place.sh("echo mine >a; git commit -qam mine")
    finished = place.ask("finish", part="workspace")
    assert [*not_undone(finished)] == ["main", "a"]
    assert place.sh("cat a; git log --format=%s; git diff --cached; ls").split() == [
        "mine",
        "mine",
        "agent",
        "one",
        "a",
        "b",
    ]
    place.undo(snapshot=finished["saved"])
    assert place.sh("git status -s") == ""


class Day:
    """An agent in two sessions and a user change lines of the same files. Each line says whose it is."""

    FILES = ("a", "b", "d/c", "d/e/f")

    def __init__(self, place, seed):
        self.place, self.chance, self.count = place, random.Random(seed), 0
        self.pis, self.users_commits = [place.pi(), place.pi()], []
        self.sessions = [pi.id for pi in self.pis]

    def act(self, who):
        self.count += 1
        mark, path = f"{who}-{self.count}", self.place.root / self.chance.choice(self.FILES)
        step = self.chance.choice(["edit"] * 6 + ["add", "commit", "commit", "delete", "branch"])
        if step == "edit":
            path.parent.mkdir(parents=True, exist_ok=True)
            lines = path.read_text().split() if path.exists() else [*map(str, range(30))]
            lines.insert(self.chance.randrange(len(lines)), mark)
            path.write_text("\n".join(lines) + "\n")
        elif step == "delete":
            shutil.rmtree(path.parent, ignore_errors=True) if "d" in path.parts[-3:-1] else path.unlink(missing_ok=True)
        else:
            script = {"add": "git add -A", "commit": f"git add -A; git commit -q --allow-empty -m {mark}"}
            self.place.sh(script.get(step, f"git switch -qc {mark}"))
            self.users_commits += [mark] if (who, step) == ("user", "commit") else []

    def prompt(self):
        number = self.chance.randrange(2)
        pi = self.pis[number]
        pi.ask("prompt", text="")
        for _ in range(self.chance.randint(1, 3)):
            if self.chance.random() < 0.4:
                self.act("user")
            pi.begin_tool()
            self.act(pi.id)
            if self.chance.random() < 0.1:  # pi is killed in its tool
                pi.end()
                self.pis[number] = self.place.pi()
                self.sessions.append(self.pis[number].id)
                return
            pi.ask("tools_ended")
        pi.ask("settled")

    def lines(self):
        paths = [path for path in self.FILES if (self.place.root / path).exists()]
        return {(path, line) for path in paths for line in (self.place.root / path).read_text().split() if "-" in line}


@pytest.mark.parametrize("seed", [*range(20), 39, 72, 216])
def test_on_a_random_day_the_users_work_stays_and_the_undo_can_be_taken_back_exactly(place, seed):
    day = Day(place, seed)
    for _ in range(8):
        day.prompt() if day.chance.random() < 0.7 else day.act("user")
    for pi in day.pis:
        pi.end()
    chosen, before, lines = day.chance.choice(day.sessions), place.state(), day.lines()
    checked_out = place.sh("git log --format=%s").split()
    planned = place.ask("plan", snapshot=chosen)
    killed_before_step(day.chance.randrange(120), partial(place.undo, snapshot=chosen, attempt="1"))
    saved = (place.ask("finish", part="workspace", attempt="1") or place.undo(snapshot=chosen))["saved"]

    assert {each for each in lines if not each[1].startswith(chosen)} <= day.lines()
    assert {*day.users_commits} <= {*place.sh("git log --format=%s --branches").split()}
    assert {*day.users_commits} & {*checked_out} <= {*place.sh("git log --format=%s").split()}
    assert {path for path, line in day.lines() & lines if line.startswith(chosen)} <= {*not_undone(planned)}
    if saved:
        assert place.undo(snapshot=saved)["not_undone"] == []
    assert place.state() == before
