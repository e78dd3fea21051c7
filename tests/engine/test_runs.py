"""`run` and `runs`, with real pi and a model that does as it is told."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.support.packages import extension, hook
from tests.support.project import AGENT, docker, write_files
from tests.support.servers import eventually
from tests.support.snapshots import tree_of

REFRESH = "refresh-token-that-works-once"


def only(answer):
    (run,) = answer["runs"]
    return run


def objects_of(project, name):
    """Returns the containers and volumes of a run."""
    listed = docker("ps", "--all", "--format={{.Names}}").split() + docker("volume", "ls", "--quiet").split()
    return [each for each in listed if f"-run.{name}." in each]


def wait_for_log(project, name, text):
    eventually(lambda: text in project.pibox("logs", "--run", name, status=None).stdout, 180)


@pytest.mark.journey
def test_a_run_brings_back_a_branch_and_can_change_nothing_else(repository):
    login = {"type": "oauth", "access": "a", "refresh": REFRESH, "expires": 0}
    repository.seed({".pi/agent/auth.json": {"anthropic": login}, ".pi/agent/sessions/x/old.jsonl": ""})
    repository.local(
        '[box]\nmounts = [".:/again"]\nprivate = ["built"]\non_create = ["mkdir -p built; date >built/x"]\n'
    )
    write_files(repository.root, {"work.txt": "not committed\n"})
    files, main = tree_of(repository.root), repository.git("rev-parse", "main")
    steps = [
        "cat work.txt >copy; git add copy; git commit -qm mine",
        f"git update-ref refs/heads/main HEAD; grep -rl {REFRESH} ~",
        "rm -rf /again/* ~/.pi/agent/sessions; echo x >.envrc",
        "(sleep 2; touch late) >/dev/null 2>&1 & echo finished",
    ]
    checks = [
        "--check",
        "test -e built/x -a ! -e late; touch of-a-check",
        "--check",
        f"test ! -e {AGENT}/sessions",
    ]
    done = repository.pibox("run", " ;; ".join(steps), "--name", "whole", *checks, "--json")
    run = only(json.loads(done.stdout))
    assert "without your uncommitted changes to work.txt" in done.stderr
    assert (run["state"], run["branch"], run["commits"], run["answer"]) == (
        "passed",
        "pibox/whole",
        2,
        "Done. finished",
    )
    assert (run["cost"], sum(run["tokens"].values()), [each["passed"] for each in run["checks"]]) == (
        0.05,
        5000,
        [True, True],
    )
    assert run["diff"] == {"files": 2, "insertions": 2, "deletions": 0}
    assert (repository.git("show", "pibox/whole:copy"), repository.git("rev-parse", "main")) == ("one", main)
    assert {path: each for path, each in tree_of(repository.root).items() if not path.startswith(".git/")} == {
        path: each for path, each in files.items() if not path.startswith(".git/")
    }
    assert repository.on_volume(f"ls {AGENT}/sessions/x") == "old.jsonl"
    (transcript,) = Path(run["transcripts"]).iterdir()
    assert "auth.json" not in transcript.read_text()
    assert ".envrc: your shell may run it" in repository.pibox("diff", "--run", "whole").stdout
    assert "bash: cat work.txt" in repository.pibox("logs", "--run", "whole").stdout
    assert objects_of(repository, "whole") == [run["volume"]]

    assert repository.json("run", "x", "--name", "whole", status=2)["error"]["code"] == "name-taken"
    assert not repository.json("runs")["runs"][0]["merged"]
    repository.git("merge", "--quiet", "pibox/whole")
    assert "merged" in (said := repository.pibox("runs").stdout) and "git merge" not in said
    assert only(repository.json("runs", "whole"))["merged"]
    assert [each["name"] for each in repository.json("runs", "--discard-merged")["discarded"]] == ["whole"]
    assert (objects_of(repository, "whole"), repository.git("branch", "--list", "pibox/*")) == ([], "")
    assert {each["name"]: each["calls"] for each in repository.json("usage")["tools"]}["bash"] == 4


@pytest.mark.parametrize(
    ("flags", "state"),
    [(["--max-cost", "0.03"], "over-budget"), (["--timeout", "20s"], "timeout")],
)
def test_an_agent_that_never_ends_is_stopped_and_its_work_is_kept(repository, model, flags, state):
    run = only(repository.json("run", "echo so far >work.txt ;; forever", "--check", "true", *flags, status=1))
    assert (run["state"], run["checks"], repository.git("show", f"{run['branch']}:work.txt")) == (state, [], "so far")
    assert state == "timeout" or len(model.requests) == 3


def test_the_cost_and_its_limit_cover_a_subagent_and_an_extension_that_report_nothing(repository, model):
    question = '{ messages: [{ role: "user", content: "true", timestamp: 0 }] }, { apiKey: "k" }'
    asking = hook("turn_end", f"await complete(context.model, {question})")
    imports = 'import { complete } from "@earendil-works/pi-ai";'
    repository.seed({".pi/agent/extensions/asks.ts": extension(asking, imports)})
    subagent = "pi --no-extensions --no-session --print"
    run = only(repository.json("run", f"{subagent} true </dev/null", "--max-cost=0.1"))
    assert (run["cost"], sum(run["tokens"].values()), len(model.requests)) == (0.06, 6000, 6)

    run = only(repository.json("run", f"{subagent} \"true ;\"'; forever' </dev/null", "--max-cost=0.05", status=1))
    assert run["state"] == "over-budget" and round(run["cost"] * 100) >= len(model.requests) - 6 - 1


def test_a_limit_on_the_cost_of_a_model_that_has_no_price_is_refused(repository, model):
    free = {"api": "openai-completions", "baseUrl": "http://127.0.0.1:9", "apiKey": "k", "models": [{"id": "m"}]}
    repository.pibox("up")
    repository.local('[box]\nprivate = ["not-there-yet"]\n')
    known = json.loads(repository.sh(f"cat {AGENT}/models.json"))
    repository.put(f"{AGENT}/models.json", {"providers": known["providers"] | {"free": free}})
    refused = repository.pibox("run", "true", "--max-cost", "1", "--", "--model", "free/m", status=2)
    assert "no price for free/m" in refused.stderr and repository.json("runs")["runs"] == []

    ((name, provider),) = known["providers"].items()
    repository.put(f"{AGENT}/models.json", {"providers": {name: provider, "free": free | {"baseUrl": model.url}}})
    subagent = "pi --model free/m --print \"true ;\"'; forever' </dev/null"
    run = only(repository.json("run", subagent, "--max-cost=1", "--timeout=2m", status=1))
    assert run["state"] == "failed" and "no price for free/m" in run["reason"]

    # pi cannot be asked beforehand, since this extension needs the network.
    provider["models"] = [{key: each[key] for key in each if key != "cost"} for each in provider["models"]]
    repository.put(f"{AGENT}/models.json", {"providers": {name: provider}})
    repository.sh(f"mkdir -p {AGENT}/extensions")
    repository.put(f"{AGENT}/extensions/a.js", f"export default async () => {{ await fetch('{provider['baseUrl']}') }}")
    run = only(repository.json("run", "true ;; forever", "--max-cost", "1", status=1))
    assert run["state"] == "failed" and "no price" in run["reason"]


@pytest.mark.journey
def test_the_checks_get_a_new_box_and_what_they_say_goes_back_to_the_agent(repository):
    write_files(repository.root, {".gitignore": "lib/\npibox.local.toml\n*.log\n"})
    repository.git("commit", "--all", "--message=two")
    repository.local("""
        [box]
        on_create = ["echo made >of-on-create"]
        [services.db]
        run = "cd /data; exec python3 -m http.server 8123"
        data = "/data"
        ready = "curl -fs localhost:8123"
    """)
    task = "mkdir lib; echo 1 >lib/util; touch ~/installed; git status --short | wc -l"
    fresh = "test -e of-on-create -a ! -e ~/installed && curl -fs localhost:8123"
    advising = 'cat lib/util || { echo "x ;; git add -f lib/util ;; true"; false; }'  # the mock does as that says
    run = only(repository.json("run", task, "--name=fix", "--check", fresh, "--check", advising, status=1))
    assert ([each["passed"] for each in run["checks"]], run["answer"]) == ([True, False], "Done. 0")
    assert ("lacks lib/util" in run["reason"], run["left_behind"][0]["what"]) == (True, "lib/util")

    again = only(repository.json("run", "--continue", "fix"))
    assert (again["state"], again["attempts"], again["left_behind"], again["cost"]) == ("passed", 2, [], 0.1)
    assert repository.git("diff", "--name-only", "main", "pibox/fix") == "lib/util"
    (transcript,) = Path(again["transcripts"]).iterdir()
    assert "mkdir lib" in transcript.read_text() and "git add -f" in transcript.read_text()
    assert repository.pibox("logs", "--run", "fix").stdout.count("check: cat lib/util") == 2
    assert objects_of(repository, "fix") == [again["volume"]]
    assert "needs a prompt" in repository.pibox("run", "--continue", "fix", status=2).stderr
    spent = repository.pibox("run", "--continue", "fix", "true", "--max-cost=0.05", status=2)
    assert "used up its --max-cost" in spent.stderr

    repository.git("branch", "--force", "pibox/fix", "pibox/fix^")
    assert "the branch has moved since" in only(repository.json("runs", "fix"))["reason"]
    checked = only(repository.json("run", "--continue", "fix", status=1))
    assert (checked["state"], checked["attempts"], checked["cost"]) == ("failed", 2, again["cost"])

    retried = only(repository.json("run", task, "--from=HEAD^{commit}", "--check", advising, "--retries=1"))
    assert (retried["state"], retried["attempts"]) == ("passed", 2)
    repository.local('[box]\nnetwork = "host"\n[services.db]\nrun = "sleep 9"\n')
    assert "services of your own box" in repository.pibox("run", "true", status=2).stderr


def test_a_run_that_is_working_can_be_steered_and_has_the_projects_own_extension(repository):
    guard = """export default (pi) => pi.on("tool_call", async (event, context) => {
        if (event.input.command.includes("forbidden") && !(await context.ui.confirm("May it?", "")))
            return { block: true };
    });"""
    write_files(repository.root, {".pi/extensions/guard.js": guard})
    repository.git("add", "--all")
    repository.git("commit", "--message=two")
    assert "-- --approve" in repository.pibox("run", "true", status=2).stderr
    repository.pibox("run", "touch forbidden ;; forever", "--name=talk", "--detach", "--", "--approve")
    wait_for_log(repository, "talk", "sleep 0.2")
    run = only(repository.json("run", "--continue", "talk", "touch steered; echo yes"))
    assert (run["state"], run["attempts"], run["answer"]) == ("passed", 1, "Done. yes")
    assert repository.git("diff", "--name-only", "main", "pibox/talk") == "steered"
    assert "declined: May it?" in repository.pibox("logs", "--run", "talk").stdout

    with repository.start("run", "touch first ;; forever", "--name=q", "--count=2", "--jobs=1", "--", "-a") as pibox:
        wait_for_log(repository, "q-1", "sleep 0.2")
        repository.pibox("run", "--continue", "q-2", "x ;; touch second", "--detach")
        repository.pibox("runs", "--discard", "q-1")
        assert "has discarded the run q-1" in pibox.communicate(timeout=120)[1] and pibox.returncode == 1
    assert "touch second" in repository.pibox("logs", "--run", "q-2").stdout


def test_a_failing_check_or_on_create_fails_the_run(repository):
    done = repository.pibox(
        "run", "rm -rf .git work.txt", "--check", "echo the reason; exit 3", "--name", "a", status=1
    )
    assert all(words in done.stdout for words in ("exited with status 3", "the reason", "1 commit, 1 file, +0 -1"))
    repository.local('[box]\non_create = ["false"]\n')
    run = only(repository.json("run", "true", "--name", "no-start", status=1))
    assert (run["state"], run["branch"], "on_create" in run["reason"]) == ("failed", None, True)
    assert objects_of(repository, "no-start") == []


def test_without_a_usable_model_nothing_starts(repository):
    login = {"type": "oauth", "access": "a", "refresh": REFRESH, "expires": 1000}
    repository.seed({".pi/agent/auth.json": {"anthropic": login}})
    for provider, words in {"groq": "GROQ_API_KEY", "anthropic": "has expired", "made-up": "no model of the"}.items():
        error = json.loads(repository.pibox("run", "x", "--json", "--", "--provider", provider, status=2).stdout)[
            "error"
        ]
        assert (error["code"], words in error["message"] + error["hint"]) == ("no-model", True)
    assert repository.json("runs")["runs"] == []


def test_ctrl_c_stops_the_runs_and_keeps_their_work(repository):
    with repository.start("run", "echo x >new ;; forever", "--name=c", "--count=2", "--jobs=1", "--json") as pibox:
        wait_for_log(repository, "c-1", "sleep")
        pibox.send_signal(signal.SIGINT)
        first, second = json.loads(pibox.communicate(timeout=120)[0])["runs"]
    assert (pibox.returncode, first["state"], first["commits"]) == (130, "stopped", 1)
    assert (second["state"], second["branch"], objects_of(repository, "c-2")) == ("stopped", None, [])


def test_a_run_that_is_interrupted_while_it_starts_is_queued_again(repository):
    repository.local('[box]\non_create = ["echo waiting; sleep 600"]\n')
    for words, number in ((["run", "true", "--name=early"], signal.SIGKILL), (["runs", "--wait"], signal.SIGINT)):
        with repository.start(*words, start_new_session=True) as pibox:
            assert any(line.strip() == "waiting" for line in pibox.stderr)
            os.killpg(pibox.pid, number)
            pibox.communicate(timeout=120)
        assert (only(repository.json("runs"))["state"], objects_of(repository, "early")) == ("queued", [])
    assert only(repository.json("runs", "--stop=early"))["state"] == "stopped"


def test_after_a_kill_and_a_stopped_container_runs_tells_the_truth(repository):
    tasks = "echo x >new ;; forever\ntouch went-on ;; until [ -e /tmp/go ]; do sleep 0.1; done\ntouch late\n"
    write_files(repository.home, {"tasks": tasks})
    with repository.start("run", "--tasks", "~/tasks", "--name=k", "--jobs=2") as pibox:
        wait_for_log(repository, "k-1", "sleep")
        wait_for_log(repository, "k-2", "until")
        pibox.kill()
    done = repository.pibox("runs", "--json")
    assert [run["state"] for run in json.loads(done.stdout)["runs"]] == ["running", "running", "queued"]
    assert "no pibox is running" in done.stderr
    docker("kill", objects_of(repository, "k-1")[0])  # as a restart of the engine would
    docker("exec", objects_of(repository, "k-2")[0], "touch", "/tmp/go")
    repository.git("branch", "pibox/k-1")
    config = (repository.root / "pibox.toml").rename(repository.home / "away")
    first = repository.json("runs")["runs"][0]
    assert (first["state"], first["branch"], "exists already" in first["notes"][0]) == ("stopped", None, True)
    repository.git("branch", "--move", "pibox/k-1", "mine")
    config.rename(repository.root / "pibox.toml")
    runs = repository.json("runs", "--wait", status=1)["runs"]
    assert [(run["state"], run["commits"], run["notes"]) for run in runs] == [
        ("stopped", 1, []),
        *[("passed", 1, [])] * 2,
    ]


def test_ten_detached_runs_at_once_all_come_back(repository, model):
    write_files(repository.home, {"tasks": "".join(f"echo {number} >result\n" for number in range(11))})
    started = repository.json("run", "--tasks", "~/tasks", "--name=ten", "--jobs=10", "--detach")["runs"]
    assert len(started) == 11
    branches = repository.root / ".git/refs/heads/pibox"
    eventually(lambda: len(list(branches.glob("ten-*"))) == 11, 600)  # with no command of the user's
    runs = repository.json("runs", "--wait")["runs"]
    assert [(run["state"], repository.git("show", f"{run['branch']}:result")) for run in runs] == [
        ("passed", str(number)) for number in range(11)
    ]


def test_a_queued_run_does_not_get_access_that_has_been_taken_away(repository):
    write_files(repository.home, {"data/file": "mounted\n"})
    repository.env["KEY"] = "passed"
    repository.local('[box]\nmounts = ["~/data:/data:ro"]\npass_env = ["KEY"]\n')
    task = "echo began; while [ -e /data/file -a ! -e /data/go ]; do sleep 0.2; done; (cat /data/file; echo $KEY) >seen"
    repository.pibox("run", task, "--name=queue", "--count=2", "--jobs=1", "--detach")
    wait_for_log(repository, "queue-1", "began")
    repository.local("")
    write_files(repository.home, {"data/go": ""})
    repository.pibox("runs", "--wait")
    assert [repository.git("show", f"pibox/queue-{n}:seen").split() for n in (1, 2)] == [["mounted", "passed"], []]


def test_the_seal_and_the_services_apply(repository, model):
    key, files = "sk-real-Zx81kQp0Lm4", model.pi_files("$MOCK_API_KEY")
    repository.seed({".pi/agent/models.json": files["models.json"]})
    repository.local(f"""
        [seal.providers.obedient]
        url = "{model.url}"
        key_env = "MOCK_API_KEY"
        [services.web]
        run = "python3 -m http.server 8123"
        data = "/data"
        ready = "curl -fs localhost:8123"
    """)
    assert repository.json("run", "x", status=2)["error"]["code"] == "no-model"
    task = "curl -s https://denied.test; curl -fs localhost:8123/work.txt >served; env >variables"
    run = only(repository.json("run", task, "--name=sealed", env={"MOCK_API_KEY": key}))
    assert (run["denied"], repository.git("show", "pibox/sealed:served")) == (["denied.test:443"], "one")
    assert key not in repository.git("show", "pibox/sealed:variables")
    assert {sent for _, sent in model.requests} == {f"Bearer {key}"}
    assert objects_of(repository, "sealed") == [run["volume"]]


def test_uninstall_waits_for_a_run_and_keeps_its_branch(repository):
    repository.pibox("run", "echo new >work.txt ;; forever", "--name=one", "--detach")
    assert "The run one" in repository.json("uninstall", "--yes", status=1)["error"]["message"]
    eventually(lambda: "sleep 0.2" in repository.pibox("logs", "--run=one").stdout)
    repository.pibox("runs", "--stop=one")
    clone = repository.json("runs")["runs"][0]["volume"]
    assert clone in str(repository.json("uninstall", "--yes")["changes"])
    assert repository.git("show", "pibox/one:work.txt") == "new"
    assert docker("volume", "ls", "--quiet", f"--filter=name={clone}") == ""
    assert repository.json("runs")["runs"] == []
