"""What pibox decides about a cluster without reaching one."""

import json
import os
import sys
import time
from contextlib import nullcontext
from ipaddress import ip_address, ip_network
from types import SimpleNamespace
from unittest.mock import ANY

import pytest
import yaml

from pibox.core import resources
from pibox.core.errors import PiboxError, StepFailed
from pibox.features.runs.on_cluster.batch import Survey
from pibox.project import trust
from pibox.project.workspace import Cluster, find_workspace
from pibox.system import machine
from pibox.system.engine import engine_on
from pibox.system.exec import ENTRY_HERE
from pibox.targets.box import archive, backup
from pibox.targets.pod import spec, target
from pibox.targets.pod.kubectl import Kubectl, Pod, kubectl_for, labels_of
from pibox.targets.pod.spec import PodImage, PodSpec
from pibox.targets.pod.waiting import StartDeadline, stage_of
from pibox_entry.runs import depot
from pibox_entry.runs.folder import Task
from tests.support.project import run, write_files

TABLE = '[clusters.work]\ncontext = "mine"\nnamespace = "agents"\nimage = "registry.test/box"\n'
CLUSTER = Cluster("work", "mine", "agents", "registry.test/box", "", "", "", "10Gi", "", 120)
DIGEST = f"registry.test/box@sha256:{'0' * 64}"


def program(file):
    write_files(file.parent, {file.name: f"#!/bin/sh\ntouch {file}.ran\n"})
    file.chmod(0o755)


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("[seal]", "seal"),
        ('[ssh]\nkeys = "agent"', "ssh"),
        ("[box]\nhost_ports = [5432]", "box.host_ports"),
        ('[box]\nmounts = ["cache:/cache"]', "box.mounts"),
        ('[box]\nnetwork = "none"', "box.network"),
        ('[box]\nvolume = "mine"', "box.volume"),
        ('[box]\ngpus = "all"', "box.gpus"),
        ('[packages.live]\nsource = "./live"\ndev = true', "packages.live.dev"),
    ],
)
@pytest.mark.parametrize("command", ["up", "verify"])
def test_a_key_that_a_pod_cannot_honour_is_refused(project, command, text, key):
    project.configure(f"{text}\n{TABLE}", {"live/index.ts": ""}).pibox("trust")
    assert f": {key} " in project.pibox(command, "--cluster", "work", status=2).stderr


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["up", "--cluster", "wrok"], "The clusters are: work"),
        (["up", "--cluster"], "needs a value"),
        (["up", "--cluster", "work", "--box", "two"], "cannot be used together"),
        (["status", "--cluster", "work", "--native"], "cannot be used together"),
        (["verify", "--cluster", "work", "--turn"], "cannot be used together"),
        (["down", "--cluster", "work", "--snapshots"], "cannot be used together"),
        (["diff", "--cluster", "work"], "pibox shell --cluster work"),
        (["diff", "--cluster", "work", "--run", "one"], "no run named one"),
        (["recreate", "--cluster", "work", "--fresh-home"], "cannot be used together"),
        (["setup", "--cluster", "work", "--from", "x"], "pibox restore --cluster work FILE"),
        (["export", "compose", "--cluster", "work"], "only for `export kubernetes`"),
        (["export", "kubernetes", "--image", DIGEST, "--name", "Mine"], "pibox-"),
    ],
)
def test_wrong_flags(project, words, said):
    project.configure(TABLE).pibox("trust")
    assert said in project.pibox(*words, status=2).stderr


def test_a_changed_table_needs_approval_even_after_it_was_used(project):
    project.env["PATH"] = str(project.home)
    project.configure(TABLE).pibox("trust")
    assert project.json("status", "--cluster", "work", status=3)["error"]["code"] == "no-kubectl"
    project.configure(TABLE.replace("agents", "production"))
    assert project.json("down", "--cluster", "work", status=2)["error"]["code"] == "not-approved"


def test_personal_files_in_a_pushed_image_need_approval(project):
    project.configure(TABLE, {"notes.md": ""}).pibox("trust")
    write_files(project.root, {"pibox.local.toml": '[files]\n"notes.md" = "./notes.md"'})
    assert "pushed in a cluster's image" in project.pibox("up", "--cluster", "work", status=2).stderr


def test_no_program_and_no_kubeconfig_comes_from_the_workspace(project, monkeypatch):
    workspace, tools = find_workspace()._replace(cluster=CLUSTER), project.home / "tools"
    for folder in (project.root / "bin", project.root, tools):
        program(folder / "kubectl")
    (project.root / "out").symlink_to(tools)
    (project.home / "links").mkdir()
    (project.home / "links/kubectl").symlink_to(project.root / "kubectl")
    folders = [project.root / "bin", ".", "", project.root / "out", project.home / "links", tools]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    assert kubectl_for(workspace).prefix[1:3] == [f"PATH={project.home}/links:{tools}", f"{tools}/kubectl"]

    (project.home / "link").symlink_to(project.root / "config")
    for value in ("config", f"{project.home}/own:{project.root}/config", project.home / "link", project.root / "out/x"):
        monkeypatch.setenv("KUBECONFIG", str(value))
        with pytest.raises(PiboxError, match="in the workspace"):
            kubectl_for(workspace)


@pytest.mark.parametrize(
    ("stderr", "code"),
    [
        ("error: You must be logged in to the server (Unauthorized)", "cluster-denied"),
        ("Unable to connect to the server: getting credentials: exec: executable aws not found", "cluster-denied"),
        (
            'E1230 05:00:00.1 7 memcache.go:265] "noise"\nUnable to connect to the server: i/o timeout',
            "cluster-unreachable",
        ),
        ('Error from server (Forbidden): pods "x" is forbidden: exceeded quota: small', "cluster"),
    ],
)
def test_kubectls_reason_is_kept(stderr, code):
    error = Kubectl(CLUSTER, []).failure(stderr)
    assert error.code == code and stderr.splitlines()[-1] in error.message and "noise" not in error.message


def exported(project, *flags):
    service, stateful_set, limits = yaml.safe_load_all(project.pibox("export", "kubernetes", *flags).stdout)
    assert service["metadata"]["name"] == stateful_set["metadata"]["name"]
    assert limits["spec"]["podSelector"] == stateful_set["spec"]["selector"]
    return stateful_set


@pytest.mark.parametrize(
    ("address", "is_allowed"),
    [
        ("169.254.169.254", False),
        ("169.254.170.23", False),
        ("fd00:ec2::254", False),
        ("10.0.0.7", True),
        ("2001:db8::1", True),
    ],
)
def test_a_pod_s_policy_allows_everything_but_its_node_s_identity(address, is_allowed):
    anywhere, dns = spec.policy_for("box", {})["spec"]["egress"]
    blocks = [each["ipBlock"] for each in anywhere["to"] if "ipBlock" in each]

    def has(network):
        return ip_address(address) in ip_network(network)

    assert any(has(each["cidr"]) and not any(map(has, each["except"])) for each in blocks) == is_allowed
    assert {each["port"] for each in dns["ports"]} == {53}


@pytest.mark.parametrize(
    ("types", "selector", "is_added"),
    [
        (["Egress"], {}, False),
        (["Ingress"], {}, True),
        (["Egress"], {"matchLabels": {"app": "web"}}, True),
        (["Egress"], {"matchLabels": {"app": "box"}}, False),
        (["Egress"], {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["web"]}]}, False),
        (["Egress"], {"matchExpressions": [{"key": "app", "operator": "DoesNotExist"}]}, True),
    ],
)
def test_a_pod_s_policy_never_lifts_one_of_the_namespace(types, selector, is_added):
    theirs = {"metadata": {}, "spec": {"policyTypes": types, "podSelector": selector}}
    kubectl = SimpleNamespace(get=lambda _: [theirs, spec.policy_for("box", labels_of("box"))])
    assert bool(spec.unless_restricted(kubectl, "box", {"app": "box"})) == is_added


def test_the_export_keeps_the_released_names_and_reserves_less_than_its_limits(project):
    project.configure('[box]\nmemory = "8g"\ncpus = 0.05')
    made = exported(project, "--image", DIGEST)
    assert made["metadata"]["name"] == project.container
    assert [each["metadata"]["name"] for each in made["spec"]["volumeClaimTemplates"]] == ["home", "workspace"]
    (box,) = made["spec"]["template"]["spec"]["containers"]
    assert box["resources"] == {
        "requests": {"memory": str(2**28), "cpu": "0.05"},
        "limits": {"memory": str(2**33), "cpu": "0.05"},
    }
    assert "imagePullPolicy" not in box
    made = exported(project, "--image", "registry.test/box:7", "--name", "pibox-ours")
    assert made["metadata"]["name"] == "pibox-ours"
    assert made["spec"]["template"]["spec"]["containers"][0]["imagePullPolicy"] == "Always"


def test_a_claim_that_cannot_be_written_is_explained(tmp_path):
    script = (resources.TEMPLATES / "pod/claims.sh").read_text().replace("/claims", str(tmp_path / "none"))
    assert "fsGroup" in run("sh", "-ec", script, "sh", "image", status=1).stderr


def test_an_interrupted_move_of_a_released_workspace_is_finished(tmp_path):
    write_files(tmp_path, {"workspace/.pibox-moving/moved": "", "workspace/.left": "", "workspace/lost+found/x": ""})
    script = (resources.TEMPLATES / "pod/claims.sh").read_text().replace("/claims", str(tmp_path))
    for image, is_kept in (("one", False), ("one", True), ("two", False)):
        run("sh", "-ec", script, "sh", image)
        assert sorted(os.listdir(tmp_path / "workspace/.pibox-workspace")) == [".left", "moved"]
        mark = tmp_path / "workspace/.pibox-created/mark"
        assert mark.exists() == is_kept
        mark.touch()


def test_a_crash_is_final_only_once_it_has_repeated():
    def stage(restarts):
        ended = {"terminated": {"exitCode": 1, "message": "no such port"}}
        container = {"name": "service-db", "restartCount": restarts, "state": {"waiting": {}}, "lastState": ended}
        return stage_of(Pod({"metadata": {}, "status": {"initContainerStatuses": [container]}}), "work")

    assert (stage(1).time_limit, stage(2).time_limit) == (None, 0)
    assert "the service db" in stage(2).step and "no such port" in stage(2).reason


def test_which_runs_a_job_has_given_up():
    job = {"status": {"completedIndexes": "0,2-4", "failedIndexes": "6"}}
    ending = {4: [Pod({"status": {"phase": "Running"}})], 5: [Pod({"status": {"phase": "Failed"}})]}
    assert [index for index in range(8) if Survey(job, ending, True).is_given_up(index)] == [0, 2, 3, 6]
    assert Survey(None, {}, True).is_given_up(0)


def test_the_depot_keeps_one_whole_result_of_the_last_attempt(tmp_path):
    task = Task("pibox/x", "", "task", [], [], 60, None, [], [])._asdict()
    write_files(tmp_path, {"tasks/0": task, "tasks/1": task, "stopped/1": ""})
    write_files(tmp_path, dict.fromkeys(["attempts/x", "deliveries/x", "results/x"], ""))
    whole = '["progress", 19, ""]\n{"state": "passed"}'

    def ask(request, given="", status=0):
        code = f"from pibox_entry.runs import depot; depot.FOLDER = {json.dumps(str(tmp_path))}; depot.answer()"
        environment = {"SSH_ORIGINAL_COMMAND": request}
        return run(sys.executable, "-c", code, env=environment, input=given, status=status).stdout

    assert (
        json.loads(ask("take 0 first"))
        == json.loads(ask("take 0 second"))
        == json.loads(json.dumps(task)) | {"room": ANY}
    )
    ask(f"put 0 first {len(whole)}", whole, status=depot.NOT_NEEDED)
    ask(f"put 0 second {len(whole)}", whole[:-1], status=1)
    assert os.listdir(tmp_path / "results") == os.listdir(tmp_path / "deliveries") == ["x"]
    for _ in range(2):
        ask(f"put 0 second {len(whole)}", whole)
    assert ((tmp_path / "deliveries/0-1").read_text(), (tmp_path / "results/0").exists()) == (whole, True)
    ask("take 0 third", status=depot.NOT_NEEDED)
    ask("take 1 first", status=depot.NOT_NEEDED)
    ask("read results/0", status=2)


def test_a_pods_clone_follows_the_users_commits(project, tmp_path):
    (pod := tmp_path / "pod").mkdir()
    write_files(project.home, {".gitconfig": "[user]\nname = Test\nemail = test@example.com\n"})
    project.git("init", "--quiet", "--initial-branch=main")

    def commit(text):
        write_files(project.root, {"file": text})
        project.git("add", "--all")
        project.git("commit", "--quiet", f"--message={text}")

    def bring(source=project.root, may_merge=True):
        head = project.git("-C", source, "rev-parse", "HEAD")
        pack = run("git", "-C", source, "pack-objects", "--revs", "--stdout", input=f"{head}\n".encode(), text=False)
        wanted = {"commit": head, "branch": "main", "origin": "", "ignored": [], "may_merge": may_merge}
        wanted["shallow"] = [] if source == project.root else [head]
        command = [*ENTRY_HERE, "clone.take", pod, json.dumps(wanted)]
        run(*command, input=pack.stdout, text=False)
        return (pod / "file").read_text()

    commit("one")
    assert bring() == "one"
    commit("two")
    assert bring(may_merge=False) == "one"
    commit("three")
    assert bring() == "three"
    write_files(project.root, {"file": "amended"})
    project.git("commit", "--quiet", "--all", "--amend", "--no-edit")
    assert bring() == "amended"
    project.git("-C", pod, "commit", "--quiet", "--allow-empty", "--message=the pod's own")
    commit("four")
    assert bring() == "amended"
    commit("not brought")
    commit("five")
    project.git("clone", "--quiet", "--depth=1", f"file://{project.root}", tmp_path / "shallow")
    bring(tmp_path / "shallow")
    assert project.git("-C", pod, "log", "--format=%s", "pibox/yours") == "five"


def test_a_slow_pull_is_waited_for_and_a_failed_mount_is_not(monkeypatch):
    waiting = {"name": "claims", "state": {"waiting": {"reason": "PodInitializing"}}}
    pod = Pod({"metadata": {"name": "box-0", "uid": "1"}, "status": {"initContainerStatuses": [waiting]}})
    events = []
    monkeypatch.setattr(Kubectl, "get", lambda *_: events)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    patience = StartDeadline(Kubectl(CLUSTER._replace(start_timeout=0), []), "box")
    for number, reason in enumerate(("Pulling", "Pulled", "FailedMount")):
        kind = "Warning" if reason == "FailedMount" else "Normal"
        events.append({"metadata": {"resourceVersion": str(number)}, "reason": reason, "type": kind, "message": reason})
        with pytest.raises(PiboxError, match="FailedMount") if kind == "Warning" else nullcontext():
            patience.check(pod)


def test_an_injected_sidecar_is_not_taken_for_the_box():
    containers = [{"name": "linkerd-proxy", "image": "proxy"}, {"name": "box", "image": "ours"}]
    statuses = [{"name": "linkerd-proxy", "started": True, "state": {"running": {}}}]
    statuses.append({"name": "box", "state": {"waiting": {"reason": "ErrImagePull", "message": "not found"}}})
    pod = Pod({"metadata": {}, "spec": {"containers": containers}, "status": {"containerStatuses": statuses}})
    assert (pod.image, stage_of(pod, "work").code) == ("ours", "pod-pull")


@pytest.mark.parametrize("cuts", [2, 3])
def test_a_backup_starts_again_if_kubectl_loses_its_end_and_exits_with_0(project, tmp_path, cuts):
    write_files(tmp_path, {"home/a": "kept", "workspace/b": "kept", "calls": ""})
    run("tar", "-cf", "whole", "home", "workspace", cwd=tmp_path)
    kubectl = f"""
        cd {tmp_path}
        echo >>calls; [ $(wc -l <calls) -gt {cuts} ] || exec head -c 1024 whole
        cat whole; echo "Total bytes written: $(wc -c <whole) (10KiB, 1MiB/s)" >&2
    """
    pod, file = Kubectl(CLUSTER, ["sh", "-c", kubectl]).exec_in("pod", "box"), tmp_path / "backups/one.tar"
    with pytest.raises(PiboxError, match="cut off 3 times") if cuts == 3 else nullcontext():
        backup.back_up(backup.BackupSource(pod, backup.Parts(has_workspace=True), "the claims"), file)
        assert archive.check(file).members == 4
    assert [*file.parent.iterdir()] == ([] if cuts == 3 else [file])


def test_a_cluster_on_which_no_pod_could_start_is_named_before_a_build(fake):
    def refusing(*_):
        raise StepFailed("cluster", refusal)

    fake.configure(TABLE).pibox("trust")
    project = trust.as_approved(find_workspace())
    nodes = [{"metadata": {"labels": {"kubernetes.io/arch": "s390x"}}}]
    kubectl = SimpleNamespace(cluster=CLUSTER, get=lambda _: nodes, create=refusing)
    with pytest.raises(PiboxError, match='needs platform = "linux/s390x"'):
        target.require_architecture(kubectl, project)
    nodes.append({"metadata": {"labels": {"kubernetes.io/arch": engine_on(machine.HERE).info.architecture}}})
    target.require_architecture(kubectl, project)

    spec, refusal = PodSpec(project, "box", PodImage("any")), "exceeded quota"
    target.require_admitted(kubectl, spec)
    refusal = 'pods "box-" is forbidden: unable to validate against any security context constraint'
    with pytest.raises(PiboxError, match="OpenShift") as refused:
        target.require_admitted(kubectl, spec)
    assert "nonroot-v2 -n agents" in refused.value.hint
