"""The parts of a run that need no box: its request, its meter, its logins, and git on both sides."""

import io
import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest

from pibox.core.errors import BadInput, PiboxError, StepFailed
from pibox.features.runs import continuation, delivery, request, submission
from pibox.features.runs.on_engine.launcher import EngineRuns
from pibox.features.runs.parcel import Parcel
from pibox.features.runs.records import Progress, Records, Run, RunBatch
from pibox.features.runs.submission import require_nothing_hidden
from pibox.project import trust
from pibox.project.workspace import Workspace, find_workspace
from pibox.targets.box.repository import Repository
from pibox_entry.places import Places
from pibox_entry.runs.events import Events
from pibox_entry.runs.setup_copy import copy_setup
from tests.support.packages import declare
from tests.support.project import FIXTURES, write_files
from tests.support.runs import RunInFolders, sh


@pytest.fixture
def repository(project):
    sh(project.root, "git init -q -b main; echo 1 >a; git add a; git commit -qm one; echo 2 >a; git commit -qam two")
    return project


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "either a prompt or --tasks"),
        (["fix", "it"], "Put the prompt in quotes"),
        ([" "], "The PROMPT of run is empty"),
        (["x", "--tasks", "file"], "either a prompt or --tasks"),
        (["--tasks", "absent"], "cannot be read"),
        (["x", "--count", "0"], "from 1 to 200"),
        (["x", "--jobs", "0"], "1 or more"),
        (["x", "--name", "../up"], "A run's name"),
        (["x", "--timeout", "soon"], "not a duration"),
        (["x", "--max-cost", "nan"], "not an amount"),
        (["x", "--max-cost", "0"], "not an amount"),
        (["x", "--check", " "], "--check needs a value"),
        (["x", "--", "--api-key=k"], "box.pass_env"),
        (["x", "--retries", "2"], "needs a --check"),
        (["x", "--check", "true", "--retries", "11"], "from 0 to 10"),
        (["--continue", "x", "--count", "2"], "cannot be used together"),
        (["--continue", "x"], "no run named x"),
        (["x", "--native"], "needs a container"),
        (["x", "--box", "b"], "use --name"),
        (["- a list"], "not the top folder of a git repository"),
        (["status"], "not the top folder of a git repository"),
    ],
)
def test_a_bad_request_is_refused_without_an_engine(project, words, message):
    assert message in project.pibox("run", *words, status=2).stderr


def test_no_commit_and_a_taken_name_are_refused_without_an_engine(project):
    sh(project.root, "git init -q")
    assert project.json("run", "x", status=2)["error"]["code"] == "no-commit"
    sh(project.root, "git commit -qm one --allow-empty; git branch pibox/fix-2")
    assert project.json("run", "x", "--name", "fix", "--count", "2", status=2)["error"]["code"] == "name-taken"
    assert project.json("runs")["runs"] == []


def test_a_file_of_tasks_reads_the_same_however_it_was_saved(tmp_path):
    file = tmp_path / "tasks"
    for content in ("#1 één\ntwo\n", "\ufeff#1 één\r\n\r\n  two", "#1 één\rtwo\r"):
        file.write_bytes(content.encode())
        assert request.prompts_of(None, str(file), 2) == ["#1 één", "#1 één", "two", "two"]
    for content in ("één".encode("utf-16"), "one".encode("utf-16-le"), "één".encode("cp1252")):
        file.write_bytes(content)
        with pytest.raises(BadInput, match="not UTF-8"):
            request.prompts_of(None, str(file), 1)


def test_names_are_made_from_the_prompts_and_are_free():
    prompts = ["Fix the failing tests, please", "Again", "Again", "日本語", "Fix the failing tests!"]
    wanted = request.RunRequest(prompts, None, [], [], 1, None, 1)
    assert request.names_for(wanted, {"again-1"}) == [
        *("fix-the-failing-tests", "again-2", "again-3", "task", "fix-the-failing-tests-2")
    ]


def test_the_meter_counts_replies_tools_and_compactions_and_survives_nonsense():
    events, usage = Events(), {"input": 10, "cacheRead": 5, "cost": {"total": 0.5}}
    reply = {"role": "assistant", "usage": usage, "content": [{"type": "text", "text": "Hi"}], "stopReason": "stop"}
    for event in (
        {"type": "message_update", "usage": usage},
        {"type": "message_end", "message": {"role": "toolResult", "usage": usage}},
        {"type": "compaction_end", "result": {"usage": usage}},
        {"type": "message_end", "message": {"role": "assistant", "usage": {"cost": {"total": -9}}, "content": 7}},
        {"type": "message_end", "message": reply},
        {"type": "turn_end", "message": reply},
    ):
        events.take(event)
    assert (events.cost, events.tokens["input"], events.tokens["cache_read"]) == (1.5, 30, 15)
    assert (events.answer, events.wants_more) == ("Hi", False)


def test_the_copy_of_the_set_up_has_keys_and_no_refresh_token(tmp_path):
    login = {"type": "oauth", "access": "usable", "refresh": "ONLY-ONCE", "expires": 5, "extra": "ONLY-ONCE"}
    auth = {"a": login, "b": {"type": "api_key", "key": "k"}, "c": {**login, "access": "ONLY-ONCE"}}
    others = {"auth.json.bak": auth, "mcp-oauth/x/tokens.json": {"refresh_token": "ONLY-ONCE"}, "settings.json": {}}
    write_files(tmp_path / "home/.pi/agent", {"auth.json": auth, **others})
    copy_setup(Places(str(tmp_path / "home"), str(tmp_path / "home/.pi/agent")), str(tmp_path / "copy"))
    files = {path.name: path.read_text() for path in (tmp_path / "copy").rglob("*") if path.is_file()}
    assert (sorted(files), "ONLY-ONCE" in str(files)) == (["auth.json", "settings.json"], False)
    assert json.loads(files["auth.json"]) == {
        "a": {"type": "oauth", "access": "usable", "expires": 5, "refresh": ""},
        "b": auth["b"],
    }


def round_trip(root, folder, script):
    """Returns the user's repository, and the run of an agent that runs this script."""
    run = RunInFolders(root, folder)
    return run.repository, run.to_its_end(script)


@pytest.mark.parametrize(
    ("script", "files", "is_files_only"),
    [
        ("true", "a", False),
        ("echo 3 >b; git add b; git commit -qm mine; echo 4 >c; echo x >ignored.log", "a b c", False),
        ("git reset -q --hard HEAD^", "a", False),
        ("git checkout -q --orphan other; echo 3 >b; : >.git/index.lock", "a b", False),
        ("git init -q nested; echo 3 >b", "a b", False),
        ("rm -rf .git; echo 3 >b", "a b", True),
        ("rm -rf .git/objects/pack; echo 3 >b", "a b", True),
        ("echo nonsense >.git/index; echo 3 >b", "a b", True),
    ],
)
def test_the_work_comes_back_whatever_the_agent_did_to_its_repository(
    repository, tmp_path, script, files, is_files_only
):
    users, run = round_trip(repository.root, tmp_path, script)
    assert (" ".join(users.files_at("pibox/x")), run.progress.work.is_files_only) == (files, is_files_only)
    sh(repository.root, "git fsck")


def test_a_repository_with_longer_hashes_works_too(repository, tmp_path):
    sh(repository.root, "git init -q --object-format=sha256 other; cd other; echo 2 >a; git add a; git commit -qm one")
    users, _ = round_trip(repository.root / "other", tmp_path, "test $(cat a) = 2; echo 3 >a")
    assert sh(users.root, "git merge -q pibox/x; cat a") == "3"


def test_a_commit_that_would_write_into_git_is_refused(repository, tmp_path):
    evil = """inner=$(printf '100644 blob %s\\tconfig' $(git rev-parse HEAD:a) | git mktree)
        tree=$(printf '040000 tree %s\\t.git' $inner | git mktree)
        git update-ref HEAD $(git commit-tree -p HEAD -m evil $tree)"""
    _, run = round_trip(repository.root, tmp_path, evil)
    assert (run.is_fetched, "hasDotgit" in run.notes[0]) == (False, True)


def test_git_on_the_host_runs_nothing_that_the_repository_names(repository, tmp_path):
    mark = tmp_path / "ran"
    sh(
        repository.root,
        f"""printf '#!/bin/sh\\necho "$0" >>{mark}; cat' >evil; chmod +x evil
        for hook in reference-transaction post-index-change; do cp evil .git/hooks/$hook; done
        for key in core.fsmonitor 'filter.x=y.clean' diff.x.textconv diff.external gpg.program core.pager; do
            git config "$key" "$PWD/evil"; done
        git config commit.gpgsign true; echo '* filter=x=y diff=x' >.git/info/attributes; echo 9 >a""",
    )
    users, run = round_trip(repository.root, tmp_path, "echo 3 >a")
    base = users.commit_of("HEAD")
    assert users.uncommitted() == ["a", "evil"]
    users.create_branch("pibox/y", users.commit_files(run.tip, base, "again"))
    assert (b"+3" in users.patch(base, run.tip, [], 999), users.lines_changed(base, run.tip)) == (True, (1, 1))
    assert users.delete_branch("pibox/x")
    assert not mark.exists()
    sh(repository.root, "git status </dev/null")
    assert mark.exists()


def test_the_branch_is_not_written_through_a_link_or_over_another(repository, tmp_path):
    users = Repository.of(Workspace(repository.root, None))
    sh(repository.root, "git branch pibox/taken HEAD^")
    with pytest.raises(StepFailed, match="exists already"):
        users.create_branch("pibox/taken", users.commit_of("HEAD"))
    sh(repository.root, f"ln -s {tmp_path}/victim .git/logs/refs/heads/pibox/x")
    with pytest.raises(StepFailed, match="has a link"):
        users.create_branch("pibox/x", users.commit_of("HEAD"))


def test_what_a_box_reports_is_bounded_and_checked(tmp_path, monkeypatch):
    monkeypatch.setitem(delivery.LIMITS, "log", 2)
    files, notes = delivery._receive(io.BytesIO(b'["log", 3]\nabc["transcript", 1]\nx'), tmp_path)
    assert (files["log"], files["transcript"][0].file.read_text(), len(notes)) == ([], "x", 1)
    with pytest.raises(StepFailed):
        delivery._receive(io.BytesIO(b'["../escape", 1]\nx'), tmp_path)
    for reported in ([], {"state": "passed", "work": {"tip": "--output=x"}}, {"state": "passed", "cost": -1}):
        assert Progress.read(reported).state == "failed"


def test_a_hidden_file_in_a_submodule_keeps_a_run_from_starting(repository):
    library = "git init -q ../lib; echo 1 >../lib/key; git -C ../lib add key; git -C ../lib commit -qm key"
    sh(repository.root, f'{library}; git -c protocol.file.allow=always submodule add -q "$PWD/../lib" lib')
    sh(repository.root, "git commit -qm lib")
    users = Repository.of(Workspace(repository.root, None))
    with pytest.raises(BadInput, match="lib/key is hidden"):
        require_nothing_hidden(SimpleNamespace(hidden=["lib/key"]), Parcel(users, users.commit_of("HEAD")))
    sh(repository.root, 'echo "gitdir: $PWD/../lib/.git" >lib/.git')  # as an agent could, for any other repository
    parcel = Parcel(users, users.commit_of("HEAD"))
    assert (len(parcel.parts), "lib will be empty" in parcel.warnings()[0]) == (1, True)


@pytest.mark.parametrize(
    ("found", "given", "answers", "flags"),
    [
        ({}, [], [True], ["--approve"]),
        ({}, [], [False], ["--no-approve"]),
        ({}, ["-na"], [], []),
        ({"decided": ["/"]}, [], [], []),
        ({"default_trust": "always"}, [], [], []),
    ],
)
def test_the_user_is_asked_once_about_the_projects_own_pi_folder(repository, found, given, answers, flags):
    sh(repository.root, "mkdir .pi; echo {} >.pi/settings.json; git add .pi; git commit -qm pi")
    users, project = Repository.of(find_workspace()), trust.as_approved(find_workspace())
    for _ in range(2):
        assert submission.flags_for(project, users, "HEAD", found, given, lambda _: answers.pop()) == flags
    assert submission.flags_for(project, users, "HEAD^", {}, [], lambda _: answers.pop()) == []


def test_queued_runs_get_the_image_of_their_order_and_stay_locked(fake, monkeypatch):

    sh(fake.root, "git init -q; git commit -q --allow-empty -m one")
    image = fake.json("up")["image"]
    records, stored = Records(find_workspace()), json.loads((FIXTURES / "formats/1/run.json").read_text())
    order = RunBatch(**stored["order"], image=(image["id"], image["tag"]), is_locked=True)
    run = Run(name="x", prompt="x", order=order, created=0)
    fake.configure(declare("new", source="npm:new")).pibox("trust")
    (runs := EngineRuns(records.workspace)).prepare([run], lambda _: None)
    assert runs._starter.build.id == image["id"]
    monkeypatch.setattr("pibox.features.runs.on_engine.launcher.image_of", lambda *_: None)  # it has been pruned
    with pytest.raises(PiboxError, match=r"pibox\.lock"):
        EngineRuns(records.workspace).prepare([run], lambda _: None)


def test_the_work_of_a_run_that_the_last_release_left_is_fetched_and_can_be_carried_on(repository, tmp_path):
    stored, base = json.loads((FIXTURES / "formats/1/run.json").read_text()), sh(repository.root, "git rev-parse HEAD")
    tip = sh(
        repository.root, f"git clone -q . {tmp_path}/c; cd {tmp_path}/c; echo 3 >a; git commit -qam 3; git rev-parse @"
    )
    sh(tmp_path / "c", "git bundle create -q ../bundle HEAD ^HEAD^")
    progress = stored["progress"] | {"work": stored["progress"]["work"] | {"tip": tip, "others": {"refs/stash": tip}}}
    stored |= {"order": stored["order"] | {"base": base}, "state": "running", "tip": None, "progress": {}}
    records = Records(find_workspace())
    write_files(records.folder, {f"{stored['name']}/run.json": stored | {"is_fetched": False, "is_settled": False}})
    files = {"progress": json.dumps(progress).encode(), "bundle": (tmp_path / "bundle").read_bytes()}
    sent = b"".join(json.dumps([kind, len(each)]).encode() + b"\n" + each for kind, each in files.items())
    source = delivery.WorkSource(lambda: nullcontext(io.BytesIO(sent)))
    run = records.advance(delivery.fetch(records.workspace, records, records.all()[0], source, "stopped", "")[0])
    assert (run.state, run.progress.cost, run.left_behind[0].what) == ("failed", progress["cost"], "a stash")
    assert sh(repository.root, f"git show {run.branch}:a") == "3"

    runs = SimpleNamespace(workspace=records.workspace, records=records, require_here=lambda run: run)
    runs.submit = lambda *_, earlier, **__: [earlier]
    record = continuation.go_on(runs, None, run.name, None, {}, locked=False).progress
    assert (record.attempts, record.phases, "oh no" in record.prompt) == (2, 1, True)
