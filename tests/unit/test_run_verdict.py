"""A run's verdict is about its branch, whatever the repository is like and whatever the agent does to git."""

import io
import json
import os
import sys
from unittest import mock

import pytest

from devtools.programs import from_conda
from pibox.core.errors import BadInput
from pibox_entry.runs import clone, course, depot
from tests.support.runs import RunInFolders, sh

LIBRARY = "git init -q -b main ../lib; cd ../lib; echo 1 >x; git add x; git commit -qm lib; cd -"
SUBMODULE = f'{LIBRARY}; git submodule add -q "$PWD/../lib" lib; git commit -qm lib'
LFS = "git lfs install >/dev/null; git lfs track '*.bin'; echo large >old.bin; git add .; git commit -qm lfs"
CLONE = 'git config uploadpack.allowFilter true; git clone -q {} "file://$PWD" ../other'
# How each repository is made, and a command that succeeds only in a faithful clone of it.
SHAPES = {
    "plain": ("git tag -am one v1 HEAD^", "git describe | grep ^v1-"),
    "shallow": (CLONE.format("--depth=1"), "git log >/dev/null"),
    "blobless": (CLONE.format("--filter=blob:none"), "git log >/dev/null; git fsck"),
    "sparse": ("git sparse-checkout set other", "test -f d/c"),
    "worktree": ("git worktree add -q ../other", "true"),
    "submodule": (SUBMODULE, "test -f lib/x; git submodule status | grep '^ '"),
    "lfs": (LFS, "grep -x large old.bin"),
    "crlf": (
        "printf '1\\r\\n' >w; git add w; echo 'w text' >.gitattributes; git add .g*; git commit -qm a",
        "true",
    ),
}
CONFLICT = (
    "git switch -qc side HEAD; echo side >a; git commit -qam side; git switch -q -; echo new >a; git commit -qam new"
)
# What the agent does, the state, and the paths in which the branch then differs from its base.
DEEDS = {
    "edits": ("echo new >a; echo x >ignored.log", "passed", "a"),
    "commits all": ("echo new >a; git add -A; git commit -qm mine; rm d/b", "passed", "a d/b"),
    "writes what is ignored": ("mkdir d/build; echo new >d/build/a; ln -sf d/build/a a", "failed", "a"),
    "stashes": ("echo new >a; git stash -q", "failed", ""),
    "stops in a merge": (f"{CONFLICT}; git merge side || true", "failed", "a"),
    "stops in a rebase": (f"{CONFLICT}; git rebase side || true", "failed", "a"),
    "commits a conflict": (f"{CONFLICT}; git merge side || git commit -qam merged", "failed", "a"),
    "works on a detached HEAD": ("git switch -q --detach; echo new >a", "passed", "a"),
}


@pytest.fixture
def root(project, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{from_conda('git-lfs').parent}")
    (project.home / ".gitconfig").write_text('[protocol "file"]\nallow = always\n')
    (root := project.root / "mine").mkdir()
    sh(
        root,
        "git init -q -b main; mkdir d; echo 1 | tee a d/c >d/b; echo build/ >.gitignore; git add .; git commit -qm one",
    )
    sh(root, "echo 2 >a; git commit -qam two")
    return root


@pytest.mark.parametrize("deed", DEEDS)
@pytest.mark.parametrize("shape", SHAPES)
def test_passed_means_that_the_branch_passes_and_has_only_the_agents_work(root, tmp_path, shape, deed):
    (making, is_faithful), (script, state, paths) = SHAPES[shape], DEEDS[deed]
    sh(root, making)
    root = root.parent / "other" if "../other" in making else root
    on_create = "mkdir .store; echo 1 >.store/x; echo '# made' >>.gitignore"
    clean = 'test -z "$(git status --porcelain)"'
    run = RunInFolders(root, tmp_path, checks=["grep -x new a", is_faithful], on_create=on_create)
    ended = run.to_its_end(f"{clean}; {is_faithful}; {script}")
    assert (ended.state, sh(root, "git diff --name-only HEAD pibox/x").split()) == (state, paths.split()), ended.reason
    if state == "passed":
        sh(root, f"git worktree add -q {tmp_path}/fresh pibox/x; grep -x new {tmp_path}/fresh/a")
    elif "merge" in script or "rebase" in script:
        assert " in a." in ended.reason and ended.progress.checks == []
    elif "ignored" in deed:
        assert "The branch lacks d/build/a" in ended.reason


def test_a_partial_clone_that_lacks_files_is_refused_with_a_command_that_helps(root, tmp_path):
    sh(root, CLONE.format("--filter=blob:none --sparse"))
    run = RunInFolders(root.parent / "other", tmp_path)
    with pytest.raises(BadInput, match="lacks 1 of the files") as refusal:
        run.to_its_end("true")
    sh(root.parent / "other", refusal.value.hint.partition("run: ")[2])
    assert run.to_its_end("echo 3 >>d/b").size.model_dump() == {"files": 1, "insertions": 1, "deletions": 0}


def test_commits_in_a_submodule_and_new_lfs_files_come_back(root, tmp_path):
    sh(root, f"{SUBMODULE}; {LFS}")
    script = "cd lib; echo 2 >x; git commit -qam two; echo 3 >y; cd ..; echo larger >new.bin"
    run = RunInFolders(root, tmp_path, checks=["grep 3 lib/y && grep -x larger new.bin"])
    assert (run.to_its_end(script).state, "Push it" in run.run.notes[-1]) == ("passed", True)
    assert sh(root, "git show pibox/x:new.bin").startswith("version https://git-lfs")
    assert sh(root, "git merge -q pibox/x; git submodule -q update; cat lib/x lib/y new.bin").split() == [
        "2",
        "3",
        "larger",
    ]


@pytest.mark.parametrize("committing", ["", "git add -A; git commit -qm one; git rm -q new.key; git commit -qm two"])
def test_a_file_whose_filter_cannot_run_reaches_no_commit_of_the_branch(root, tmp_path, committing):
    sh(
        root,
        "echo '*.key filter=crypt' >.gitattributes; echo 0 | tee old.key >moved.key; git add .; git commit -qm k",
    )
    run = RunInFolders(root, tmp_path)
    run.to_its_end(f"echo plain >new.key; echo plain >old.key; mv moved.key d; echo 3 >a; {committing}")
    assert "plain" not in sh(root, "git log -p pibox/x")
    assert sh(root, "git diff --name-only --no-renames HEAD pibox/x").split() == ["a", "d/moved.key", "moved.key"]
    assert sh(root, f"{run.left_behind()['old.key']}; cat old.key") == "plain"


def test_all_that_the_branch_lacks_is_named_with_a_command_that_keeps_it(root, tmp_path):
    script = """for n in 1 2; do echo stashed $n >a; git stash -q; done
        git switch -q --detach; git commit -q --allow-empty -m detached; git switch -qc side pibox/x
        git commit -q --allow-empty -m side; git switch -q pibox/x; git commit -q --allow-empty -m x; git tag v2
        git commit -q --amend --allow-empty -m amended
        mkdir -p build/node_modules; echo kept | tee build/one build/two build/node_modules/x >'odd name.log'
        git init -q nested; echo kept >nested/file; truncate -s 60M huge.log"""
    run = RunInFolders(root, tmp_path, on_create="echo 1 >of-on-create.log")
    left = [(each.what, each.why.partition("run: ")[2]) for each in run.to_its_end(script).left_behind]
    assert [what for what, _ in left] == [
        *("nested/file", "build", "huge.log", "odd name.log"),
        *("the branch side", "the tag v2", "a stash", "a stash", "a commit on no branch"),
    ]
    sh(root, "git gc -q --prune=now; " + "; ".join(command for _, command in left if command))
    assert sh(root, "cat nested/file build/* odd*; git stash list | wc -l").split() == [*["kept"] * 4, "2"]
    assert sh(root, "for ref in side v2 NAME; do git log -1 --format=%s $ref; done").split() == [
        "side",
        "x",
        "detached",
    ]


def test_more_ignored_files_than_the_receipt_lists_still_come_back(root, tmp_path):
    run = RunInFolders(root, tmp_path)
    run.to_its_end("for n in $(seq 60); do echo $n >$n.log; done")
    assert len(run.left_behind()) == 51
    assert sh(root, f"{run.left_behind()['the rest']}; cat *.log | wc -l; git diff --name-only") == "60"


def test_a_file_of_on_create_that_the_agent_changes_is_its_work(root, tmp_path):
    run = RunInFolders(root, tmp_path, on_create="mkdir made; echo 1 >made/x; echo made | tee -a a >>d/b")
    run.to_its_end("echo agent >>a; echo 1 >made/mine")
    assert sh(root, "git diff --name-only HEAD pibox/x").split() == ["a", "made/mine"]


def test_the_receipt_points_out_what_weakens_the_checks(root, tmp_path):
    sh(root, "mkdir tests; echo false | tee tests/test_a.py Makefile >check.sh; git add .; git commit -qm tests")
    run = RunInFolders(root, tmp_path, checks=["sh ./check.sh", "true || make test"])
    assert run.to_its_end("rm -r tests; echo true | tee Makefile >check.sh").notes == [
        "The branch changes check.sh, which the check `sh ./check.sh` uses.",
        "The branch changes Makefile, which the check `true || make test` uses.",
        "The branch deletes or moves tests: tests/test_a.py.",
    ]


def test_a_retry_has_the_transcript_the_output_and_what_was_left_beside_the_branch(root, tmp_path):
    run = RunInFolders(root, tmp_path, checks=["echo the-output; cat build/x"], retries=2)
    ended = run.to_its_end("echo 9 >a; git stash -q; mkdir build; echo 1 >build/x; echo 3 >a", "git add -f build/x")
    assert (ended.state, ended.progress.attempts, ended.progress.cost, ended.commits) == ("passed", 2, 2, 2)
    assert [*run.left_behind()] == ["a stash"]
    (transcript,) = run.records.transcripts(ended).iterdir()
    first, second = map(json.loads, transcript.read_text().splitlines())
    assert (first, "the-output" in second, "lacks build/x" in second) == ("The task", True, True)


def test_a_branch_that_the_user_has_moved_or_checked_out_is_not_overwritten(root, tmp_path):
    run = RunInFolders(root, tmp_path, checks=["false"], retries=1)
    for _ in range(2):
        run.phase("echo 3 >a")
    sh(root, "git switch -q pibox/x")
    run.phase("echo 4 >a")
    assert (run.run.state, "is checked out" in run.run.notes[0], sh(root, "git status -s")) == ("failed", True, "")


AGENT = {"state": "passed", "cost": 1, "seconds": 1, "tokens": {"input": 1}}
FAILED = {"state": "failed", "reason": "No.", "seconds": 1, "checks": [{"command": "c", "passed": False}]}
PASSED, LOST = {"state": "passed"}, {**AGENT, "state": None}


@pytest.mark.parametrize(
    ("limits", "reports", "outcome"),
    [
        ({"checks": []}, [AGENT], ("passed", 1, 1)),
        ({}, [{**AGENT, "phase": "checks", "checks": [{"passed": True}], "cost": -5}], ("checks", 1, 0)),
        ({}, [AGENT, PASSED], ("passed", 1, 1)),
        ({}, [AGENT, FAILED], ("failed", 1, 1)),
        ({"retries": 1}, [AGENT, FAILED], ("agent", 2, 1)),
        ({"retries": 1}, [AGENT, FAILED, AGENT, FAILED], ("failed", 2, 2)),
        ({"retries": 1}, [{**AGENT, "state": "failed"}], ("failed", 1, 1)),
        ({"retries": 1}, [{**AGENT, "state": "failed", "is_unfinished": True}], ("agent", 2, 1)),
        ({"retries": 9, "max_cost": 2}, [AGENT, FAILED, AGENT, FAILED], ("failed", 2, 2)),
        ({"retries": 9, "timeout": 3}, [AGENT, FAILED, AGENT], ("timeout", 2, 2)),
        ({}, [LOST, AGENT, {}, PASSED], ("passed", 1, 2)),
        ({"max_cost": 2}, [LOST, LOST], ("over-budget", 1, 2)),
        ({}, [{"tokens": 7, "cost": "x", "work": [], "checks": 1}], ("agent", 1, 0)),
    ],
)
def test_the_course_of_a_run(limits, reports, outcome):
    record = course.first_state()
    for report in reports:
        assert not record.get("state")
        record = course.next_state(record, report, course.Limits(["c"], 0, 60, None)._replace(**limits))
    assert (record.get("state") or record["phase"], record["attempts"], record["cost"]) == outcome


class Pods:
    """The depot's side of a run on a cluster, with folders for its pods."""

    def __init__(self, run, folder):
        self.run, self.folder, self.count = run, folder, 0
        for name in ("tasks", "attempts", "deliveries", "results"):
            (folder / name).mkdir(parents=True)
        (folder / "tasks/0").write_text(json.dumps(run.task(folder / "pack")._asdict()))

    def ask(self, request, given=b"", command=depot.answer):
        stdin, stdout, status = io.TextIOWrapper(io.BytesIO(given)), io.TextIOWrapper(io.BytesIO()), 0
        with (
            mock.patch.multiple(sys, stdin=stdin, stdout=stdout),
            mock.patch.object(depot, "FOLDER", str(self.folder)),
            mock.patch.dict(os.environ, SSH_ORIGINAL_COMMAND=request),
        ):
            try:
                command()
            except SystemExit as exit:
                status = exit.code
        stdout.flush()
        return status, stdout.buffer.getvalue()

    def pod(self, script, *, is_lost=False):
        self.count += 1
        task = depot.Task(**json.loads(self.ask(f"take 0 {self.count}")[1]))
        tree, state = self.run.box(f"pod-{self.count}", task, self.folder / "pack")
        clone.catch_up(str(tree), state, io.BytesIO(self.ask("work 0")[1]))
        if is_lost:
            clone.get_ready(str(tree), state)
            state.set_progress({"cost": 1, "tokens": {"input": 1}})
            before = sh(tree, f"{script}; git status -s; git rev-parse HEAD")
        else:
            self.run.work(tree, state, script)
        delivered = self.run.delivery(tree, state, is_draft=is_lost)
        assert not is_lost or sh(tree, "git status -s; git rev-parse HEAD") == before
        return self.ask(f"put 0 {self.count} {len(delivered)}", delivered)[0]


def test_on_a_cluster_each_pod_goes_on_from_the_last_delivery(root, tmp_path):
    sh(root, f"{SUBMODULE}; {LFS}")
    run = RunInFolders(root, tmp_path, checks=["cat half lib/y new.bin fixed"], retries=1)
    pods = Pods(run, tmp_path / "depot")
    assert pods.pod("echo 1 | tee half >new.bin", is_lost=True) == depot.GOES_ON
    assert [pods.pod(script) for script in ("cp half lib/y", "", "cp new.bin fixed", "")] == [*[depot.GOES_ON] * 3, 0]
    assert pods.ask("take 0 late")[0] == depot.NOT_NEEDED
    run.fetch(pods.ask("", command=lambda: depot.result("0"))[1])
    assert (run.run.state, run.run.progress.cost, run.run.progress.attempts) == ("passed", 3, 2)
    assert sh(root, "git merge -q pibox/x; git submodule -q update; cat half lib/y new.bin fixed").split() == ["1"] * 4
    prompts = (run.records.transcripts(run.run) / "1.jsonl").read_text().splitlines()
    assert ("machine was lost" in prompts[0], "fixed: No such file" in prompts[1]) == (True, True)


@pytest.mark.parametrize(("free", "is_kept"), [(2**30, True), (100 * 2**20, False)])
def test_a_pod_sends_large_ignored_files_as_far_as_the_depot_has_room(root, tmp_path, monkeypatch, free, is_kept):
    monkeypatch.setattr(depot.shutil, "disk_usage", lambda _: mock.Mock(free=free))
    run = RunInFolders(root, tmp_path)
    pods = Pods(run, tmp_path / "depot")
    assert pods.pod("truncate -s 60M huge.log; mkdir many.log; cd many.log; seq 2100 | xargs touch") == 0
    run.fetch(pods.ask("", command=lambda: depot.result("0"))[1])
    sh(root, "; ".join(filter(None, run.left_behind().values())))
    assert [*run.left_behind()] == ["huge.log", "many.log"]
    assert [(root / name).exists() for name in ("huge.log", "many.log/2100")] == [is_kept] * 2


def test_a_branch_that_is_only_checked_out_is_not_merged(root, tmp_path):
    run = RunInFolders(root, tmp_path)
    run.to_its_end("echo 3 >a")
    for script, merged in {"switch pibox/x": set(), "switch --detach": set(), "switch -C main": {"pibox/x"}}.items():
        sh(root, f"git {script}")
        assert run.repository.merged_branches() == merged
