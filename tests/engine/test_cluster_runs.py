"""`run --cluster`, on a real cluster of two nodes, with real pi and a model that does as it is told."""

import json
import os
import signal

import pytest

from devtools.cluster import ADDRESS
from devtools.obedient_model import ObedientModel
from tests.support.packages import extension, tool
from tests.support.project import AGENT, write_files
from tests.support.runs import sh
from tests.support.servers import eventually

KEYED = '[box]\npass_env = ["THE_KEY"]\n'
RUN_PODS = ("pods", "--selector=app.kubernetes.io/component=run")


@pytest.fixture
def model(cluster):
    with ObedientModel("127.0.0.1") as running, cluster.reaching(running.server_port):
        running.url = running.url.replace("127.0.0.1", ADDRESS)
        yield running


@pytest.fixture
def on(on_cluster, model):
    """The box on the cluster knows the model, whose key is in the user's shell."""
    on_cluster.project.env["THE_KEY"] = "hunter2"
    on_cluster.configure(KEYED)
    for name, content in model.pi_files("$THE_KEY").items():
        on_cluster.sh(f"cat >{AGENT}/{name}", input=json.dumps(content))
    return on_cluster


def by_name(answer):
    return {run["name"]: run for run in answer["runs"]}


def pod_of(on, index):
    pods = on.items("pods", f"--selector=batch.kubernetes.io/job-completion-index={index}")
    return next((pod["metadata"]["name"] for pod in pods if pod["status"]["phase"] == "Running"), None)


def wait_for_log(on, name, text):
    eventually(lambda: text in on.pibox("logs", "--run", name).stdout, 180)


def left_over(on):
    return [name for name in on.names() if "-run" in name]


def test_twelve_runs_on_two_nodes_all_come_back(on, model):
    project, calls = on.project, on.recording_kubectl()
    write_files(project.home, {"tasks": "".join(f"echo {number} >result; echo did {number}\n" for number in range(12))})
    submitted = on.json(
        "run", "--tasks", project.home / "tasks", "--name=task", "--jobs=4", "--check=test -s result", "--detach"
    )
    assert len(submitted["runs"]) == 12
    assert "hunter2" not in calls.read_text() + on.kubectl("get", "all", "--output=json")
    assert "--cluster work" in project.pibox("runs").stderr

    # No pibox is at work now, as if the laptop were closed.
    def is_complete():
        (job,) = on.items("jobs")
        assert job["status"].get("active", 0) <= 4
        return job["status"].get("succeeded") == 12

    eventually(is_complete, 600)
    assert {pod["spec"]["nodeName"] for pod in on.items(*RUN_PODS)} == {"node1", "node2"}
    on.kubectl("delete", *RUN_PODS)  # the results do not depend on these
    on.kubectl("delete", "pods", "--selector=app.kubernetes.io/component=depot")

    runs = by_name(on.json("runs"))
    for number in range(12):
        run = runs[f"task-{number + 1}"]
        assert (run["state"], run["answer"], run["cost"], run["cluster"]) == (
            "passed",
            f"Done. did {number}",
            0.02,
            "work",
        )
        assert project.git("show", f"{run['branch']}:result") == str(number)
        assert run["checks"][0]["passed"] and os.listdir(run["transcripts"])
    assert {key for _, key in model.requests} == {"Bearer hunter2"}
    eventually(lambda: not left_over(on))


def test_after_a_lost_pod_the_next_goes_on(on):
    project = on.project
    tasks = ["echo half >deleted ;; forever", "echo half >killed ;; forever", "echo half >stopped ;; forever", "true"]
    write_files(project.home, {"tasks": "\n".join(tasks)})
    on.pibox("run", "--tasks", project.home / "tasks", "--name=task", "--jobs=3", "--detach")
    for number in (1, 2, 3):
        wait_for_log(on, f"task-{number}", "sleep 0.2")
    assert by_name(on.json("runs", "--stop", "task-4"))["task-4"]["reason"] == "You stopped it before it began."

    depot = on.items("pods", "--selector=app.kubernetes.io/component=depot")[0]["metadata"]["name"]
    eventually(lambda: "1-0" in on.kubectl("exec", depot, "--", "ls", "/depot/deliveries"), 120)
    on.kubectl("delete", "pod", pod_of(on, 0))
    # As when a node fails: the pod ends, and delivers nothing more.
    lost = pod_of(on, 1)
    on.kubectl(
        "exec", lost, "--container=deliver", "--", "sh", "-c", "ulimit -c 0; prlimit --pid=1 --nofile=0", check=False
    )
    on.in_pod(lost, "kill -TERM 1", check=False)
    eventually(lambda: on.items("jobs")[0]["status"].get("succeeded") == 2, 240)

    on.kubectl("delete", "pods", "--selector=app.kubernetes.io/component=depot")  # it returns at another address
    on.pibox("runs", "--stop", "task-3")
    runs = by_name(on.json("runs"))
    for run in (runs["task-1"], runs["task-2"]):
        assert (run["state"], "A pod was lost" in run["notes"][0], run["cost"] > 0.04) == ("passed", True, True)
    assert runs["task-3"]["reason"] == "You stopped it."
    for number, file in enumerate(("deleted", "killed", "stopped"), 1):
        assert project.git("show", f"pibox/task-{number}:{file}") == "half"
    eventually(lambda: not left_over(on))

    on.pibox("run", "forever", "--name=gone", "--detach")
    on.kubectl(
        "delete",
        "jobs,statefulsets,persistentvolumeclaims,secrets",
        "--selector=app.kubernetes.io/component",
        "--wait=false",
    )
    eventually(lambda: not on.items("persistentvolumeclaims", "--selector=app.kubernetes.io/component"))
    gone = by_name(on.json("runs", "--wait", status=1))["gone"]
    assert gone["state"] == "failed" and "no longer on the cluster" in gone["reason"]


def test_the_verdict_is_about_the_branch_and_a_run_can_be_steered_and_carried_on(on):
    project = on.project
    library = "git init -q -b main ../lib; git -C ../lib commit -q --allow-empty -m lib"
    adding = 'git -c protocol.file.allow=always submodule add -q "$PWD/../lib" lib; echo built/ >>.gitignore'
    sh(project.root, f"{library}; {adding}; git add .gitignore; git commit -qm two")
    tasks = [
        "mkdir built; echo 1 >built/x; ln -s built/x result",
        "git switch -qc b; echo b >result; git add .; git commit -qm b; git switch -q -; echo c >result; "
        "git add .; git commit -qm c; git merge b",
        "echo 1 >lib/x; ln -s lib/x result ;; forever",
    ]
    write_files(project.home, {"tasks": "\n".join(tasks)})
    on.pibox("run", "--tasks", project.home / "tasks", "--name=task", "--check=cat result", "--detach")
    wait_for_log(on, "task-3", "sleep 0.2")
    assert by_name(on.json("run", "--continue", "task-3", "echo enough"))["task-3"]["state"] == "passed"
    runs = by_name(on.json("runs"))
    assert "The branch lacks built/x" in runs["task-1"]["reason"]
    assert "merge unfinished, with a conflict in result" in runs["task-2"]["reason"]
    assert project.git("-C", "lib", "show", "pibox/task-3:x") == "1"
    run = by_name(on.json("run", "--continue", "task-1", "git add -f built/x"))["task-1"]
    assert (run["state"], run["attempts"], run["cost"], run["commits"]) == ("passed", 2, 0.04, 2)
    eventually(lambda: not left_over(on))


def test_one_run_in_the_foreground(on):
    project = on.project
    web = "[services.web]\nrun = 'python3 -m http.server'\nready = 'curl -sf localhost:8000/work.txt'\n"
    on.configure(f"{KEYED}on_create = ['curl -sf localhost:8000/work.txt >~/created; test -z \"$THE_KEY\"']\n{web}")
    done = on.pibox(
        "run", "sleep 3; cp ~/created copy; ls /run/pibox/depot /var/run/secrets 2>&1 | wc -l", "--name=whole"
    )
    assert "bash: sleep 3" in done.stderr and "Done. 2" in done.stdout
    assert project.git("show", "pibox/whole:copy") == "one"
    assert "bash: sleep 3" in project.pibox("logs", "--run", "whole").stdout

    on.configure(KEYED)
    running = on.start("run", "echo half >file ;; forever", "--name=interrupted")
    assert any("sleep 0.2" in line for line in running.stderr)
    running.send_signal(signal.SIGINT)
    assert "stopped" in running.communicate(timeout=180)[0] and running.returncode == 130
    assert project.git("show", "pibox/interrupted:file") == "half"

    on.configure(f"{KEYED}on_create = ['echo no lock file; exit 4']")
    run = by_name(on.json("run", "true", "--name=unmade", status=1))["unmade"]
    assert "exited with status 4" in run["reason"]
    assert "no lock file" in on.pibox("logs", "--run", "unmade").stdout


def test_what_cannot_start_is_refused_and_leaves_nothing(on):
    assert on.json("run", "true", status=2, env={"THE_KEY": ""})["error"]["code"] == "no-model"
    assert "no model of the provider" in on.pibox("run", "true", "--", "--provider", "mistyped", status=None).stderr
    on.configure(f"{KEYED}gpus = 1", start_timeout=8)
    error = on.json("run", "true", "--detach", status=1)["error"]
    assert error["code"] == "pod-unschedulable" and "Insufficient nvidia.com/gpu" in error["message"]
    assert on.json("runs")["runs"] == []
    eventually(lambda: not left_over(on))

    # The same calls submit one run or a hundred. pibox also reads the events of a pod that is slow to start.
    on.configure(KEYED)
    calls, counts = on.recording_kubectl(), []
    for count in (1, 100):
        calls.write_text("")
        runs = by_name(on.json("run", "forever", f"--count={count}", f"--name=of{count}", "--jobs=1", "--detach"))
        counts.append(sum(" get events " not in line for line in calls.read_text().splitlines()))
        assert len(runs) == count
        on.pibox("runs", *(f"--discard={name}" for name in runs))
    assert counts[0] == counts[1] < 30
    eventually(lambda: not left_over(on))


def test_a_comparison_runs_as_jobs(on):
    write_files(on.project.home, {"tasks": "echo $SIDE >side\n"})
    flags = ["--set=box.env.SIDE=new", "--tasks", on.project.home / "tasks", "--check=grep new side", "--count=1"]
    answer = on.json("compare", *flags, "--max-cost=1", "--yes")
    assert (answer["pairs"], answer["passed"]["before"], answer["passed"]["after"], answer["spent"]) == (1, 0, 1, 0.04)
    assert on.project.git("branch", "--list", "pibox/*") == ""
    eventually(lambda: left_over(on) == [], 60)

    on.sh(f"cat >{AGENT}/extensions/mine.ts", input=extension(tool("fork")))
    refusal = on.json("compare", "--without=pi-fork", *flags[1:], "--yes", status=2)["error"]
    assert "still has the tool fork" in refusal["message"]
