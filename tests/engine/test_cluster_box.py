"""A box in a pod, on a real cluster of two nodes."""

import json
import shutil
import signal
import tarfile
import urllib.request
from contextlib import suppress

import pytest

from devtools.programs import released_pibox
from pibox.targets.box import archive
from tests.support.cluster import ON, OnCluster
from tests.support.desktop import DesktopCases
from tests.support.packages import AWKWARD
from tests.support.project import PIBOX, SETTINGS, docker, findings, package, run, write_files
from tests.support.servers import eventually, free_port
from tests.support.services import postgres_in, postgres_service
from tests.support.targets import ConvergeCases, SessionCases, Target
from tests.support.terminal import Terminal

TEXT = AWKWARD.replace("${X}", "$(HOME) $$ 😀\n")
BOX = f"""[box]
env = {{ TEXT = {json.dumps(TEXT, ensure_ascii=False)}, SHORT = "y", NUMBER = "1e3" }}
pass_env = ["THE_KEY", "NOT_SET"]
private = ["node_modules"]
memory = "2g"
on_create = ['sleep 2; echo "$(cat work.txt)$THE_KEY" >>~/created']
"""


def pod_of(answer):
    return answer["container"]["name"]


def test_setup_proves_the_tools_and_the_home_outlasts_its_pod(on_cluster):
    on, project = on_cluster, on_cluster.project
    project.env["THE_KEY"] = "hunter2"
    on.configure(BOX)
    calls = on.recording_kubectl()
    answer = on.json("setup")
    assert {check["status"] for check in answer["checks"]} == {"pass"}
    assert (package(answer, "pi-fork")["tools"], answer["cluster"]["name"]) == (["fork"], "work")
    pod = pod_of(answer)
    assert on.is_ready(pod) and answer["image"]["id"].startswith("sha256:")

    shown = 'printf "%s|" "$TEXT" "$SHORT" "$NUMBER" "$THE_KEY" "$(cat ~/created)" "$(stat -c %u .)" "$PWD"'
    assert on.sh(shown) == f"{TEXT}|y|1e3|hunter2|one|1000|/workspace|"
    assert on.sh("echo $THE_KEY", env={"THE_KEY": "changed"}) == "changed"
    assert (
        on.sh("test ! -e /var/run/secrets; git commit -qm x --allow-empty; git log -1 --format=%ae")
        == "test@example.com"
    )
    assert "Kubernetes pod" in on.sh("cat /dev/shm/pibox/note/SKILL.md")
    assert on.sh("cat; echo more", input="in\n") == "in\nmore"
    on.sh("exit 7", status=7)
    assert "hunter2" not in calls.read_text() + on.kubectl("get", "all,secrets,configmaps", "--output=json")
    assert all(f"--namespace={on.namespace}" in line for line in calls.read_text().splitlines())

    # The export is what was applied.
    exported = on.pibox("export", "kubernetes").stdout
    assert on.kubectl("diff", "--filename=-", given=exported) == ""

    on.sh("echo months >~/kept; echo draft >draft.txt")
    on.kubectl("delete", "pod", pod)
    assert on.sh("cat ~/kept draft.txt ~/created; echo $THE_KEY").split() == ["months", "draft", "one", "hunter2"]

    # Verify asks the pod's own pi, and the pod is ready again once the fault is fixed.
    on.in_pod(pod, f"cp {SETTINGS} ~/settings; echo '{{' >{SETTINGS}")
    assert findings(on.json("verify", status=1), "fail")
    on.kubectl("delete", "pod", pod)
    eventually(lambda: "settings.json" in on.pibox("logs", status=None).stdout)
    assert not on.is_ready(pod)
    on.in_pod(pod, f"cp ~/settings {SETTINGS}")
    eventually(lambda: on.is_ready(pod))

    # Another clone of the project, at another path, finds the same box.
    shutil.copytree(project.root, other := project.home / "elsewhere" / project.root.name)
    assert pod_of(on.json("status", cwd=other, env={"PIBOX_TRUST": "1"})) == pod

    assert on.json("down")["removed"]
    assert all(name.startswith("persistentvolumeclaim/") for name in on.names())
    assert on.json("verify", status=3)["error"]["code"] == "box-absent"
    assert on.sh("cat ~/kept") == "months"


def test_daily_work(on_cluster):
    on, project = on_cluster, on_cluster.project
    pod = pod_of(on.json("up"))
    assert on.pibox("pi", "--version").stdout.strip() == "1.10.0"
    with Terminal(project, "shell", "--cluster", "work") as terminal:
        terminal.type("echo [$(stty size) $PWD]; exit 3\n")
        terminal.expect("[40 120 /workspace]")
        assert terminal.status() == 3

    # A new commit follows, but never over the pod's own work. That comes back through git.
    write_files(project.root, {"work.txt": "two\n"})
    on.commit()
    assert on.sh("cat work.txt; echo theirs >new.txt; git add .; git commit -qm theirs") == "two"
    write_files(project.root, {"work.txt": "three\n"})
    commit = on.commit()
    assert "as pibox/yours" in " ".join(on.json("up")["notes"])
    assert on.sh("cat work.txt; git rev-parse pibox/yours").split() == ["two", commit]
    remote = f"ext::{PIBOX} exec --cluster work -- git %s /workspace"
    project.git("-c", "protocol.ext.allow=user", "fetch", remote, "main:from-the-pod")
    assert project.git("show", "from-the-pod:new.txt") == "theirs"

    port = free_port()
    server = on.start("exec", "--", "python3", "-m", "http.server", "8123")
    forward = on.start("forward", f"{port}:8123")

    def served():
        with suppress(OSError):
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://127.0.0.1:{port}/new.txt")

    assert eventually(served).read() == b"theirs\n"
    forward.terminate()

    # A busy box is kept. A command ends with its pibox, and the box is then replaced.
    on.configure('[box]\nenv = { NEW = "yes" }')
    kept = on.pibox("up", "--json")
    assert json.loads(kept.stdout)["stale"] and "http.server" in kept.stderr
    assert on.json("status")["stale"]
    server.send_signal(signal.SIGKILL)
    eventually(lambda: not on.in_pod(pod, "pgrep -f 'http[.]server' || true"))
    assert on.sh("echo $NEW") == "yes"

    on.configure("[box]\non_create = ['echo trying; test -e ~/fixed']")
    failed = on.pibox("up", status=1).stderr
    assert "trying" in failed and "exited with status 1" in failed and not on.is_ready(pod)
    on.sh("touch ~/fixed")
    on.pibox("up")
    assert on.is_ready(pod)


def test_services_and_tools_and_the_way_back(on_cluster):
    on, project = on_cluster, on_cluster.project
    web = "[services.web]\nrun = 'python3 -m http.server'\nready = 'curl -sf localhost:8000/work.txt'\n"
    on.configure(f"[tools]\ngo-yq = '*'\n{postgres_service(postgres_in(on.cluster.registry))}{web}")
    answer = on.json("setup")
    assert {("services.ready", "db"), ("services.ready", "web")} <= {*findings(answer, "pass")}
    assert any(check.startswith("tools.") for check, _ in findings(answer, "pass"))
    assert "ready to accept connections" in on.pibox("logs", "--service", "db").stdout

    def sql(text):
        return on.kubectl("exec", pod_of(answer), "--container=service-db", "--", "psql", "-Upostgres", "-Atc", text)

    sql("create table kept as select 42")
    on.sh("echo months >~/kept; echo draft >draft.txt; mkdir -p ~/go/mod; touch ~/go/mod/x; chmod -R a-w ~/go")
    file = on.json("backup")["backup"]["file"]
    assert on.sh("echo later >~/kept; rm draft.txt; yq --version")
    sql("drop table kept")
    assert on.json("restore", file, status=1)["error"]["code"] == "volume-not-empty"
    restored = on.json("restore", file, "--replace")
    with tarfile.open(restored["backup"]["file"]) as previous:
        assert previous.extractfile("home/kept").read() == b"later\n"
    assert (on.sh("cat ~/kept draft.txt; ls ~/go/mod").split(), sql("table kept")) == (["months", "draft", "x"], "42")

    # The claims go only after a backup, from which everything returns.
    backups = project.home / ".local/share/pibox/backups"
    backups.rename(backups.with_name("moved"))
    backups.write_text("in the way")
    on.pibox("down", "--volume", status=1)
    assert len(on.names("persistentvolumeclaims")) == 3
    backups.unlink()
    file = on.json("down", "--volume")["backup"]["file"]
    assert on.names() == []
    on.pibox("restore", file)
    assert (on.sh("cat ~/kept draft.txt").split(), sql("table kept")) == (["months", "draft"], "42")


def test_a_home_moves_between_a_container_and_a_pod(on_cluster, tmp_path):
    on, project = on_cluster, on_cluster.project
    project.pibox("exec", "--", "sh", "-c", "echo local >~/kept")
    on.pibox("restore", project.json("backup")["backup"]["file"])
    assert on.sh("cat ~/kept work.txt; echo pod >~/kept").split() == ["local", "one"]
    on.sh("head -c 400M /dev/zero >large")
    killed = on.start("backup", "--to", tmp_path / "killed.tar")
    assert any("Backing up" in line for line in killed.stderr)
    killed.send_signal(signal.SIGSTOP)
    eventually(lambda: on.sh("pgrep -x tar || true"))
    killed.kill()
    eventually(lambda: not on.sh("pgrep -x tar || rm large"))
    on.pibox("backup", "--to", file := tmp_path / "pod.tar")
    assert archive.check(file).has_workspace
    assert "left out here" in project.pibox("restore", file, "--replace").stderr
    assert project.pibox("exec", "--", "sh", "-c", "cat ~/kept; touch ~/kept").stdout == "pod\n"


def test_claims_of_the_first_release_are_found(on_cluster):
    on, project = on_cluster, on_cluster.project
    image, pod = f"{on.cluster.registry}/by-hand:1", f"{project.container}-0"
    docker("tag", project.image, image)
    docker("push", image)
    project.local("")
    released = run(released_pibox(), "export", "kubernetes", "--image", image, cwd=project.root, env=project.env).stdout
    on.kubectl("apply", "--filename=-", given=released)
    eventually(lambda: on.is_ready(pod), 300)
    on.in_pod(pod, "echo months >~/kept; mkdir src; echo draft >src/draft.txt; echo hidden >.env")
    look = "cat ~/kept src/draft.txt .env; stat -c %u ."

    # By hand, as the file's heading says. A wrong image is put right by applying the corrected file.
    exported = project.pibox("export", "kubernetes", "--image", image).stdout
    assert f"{image}@sha256:" in exported
    on.kubectl("delete", "statefulset", project.container, "--cascade=foreground")
    on.kubectl("apply", "--filename=-", given=project.pibox("export", "kubernetes", "--image", f"{image}0").stdout)
    eventually(lambda: "ImagePull" in on.kubectl("get", "pods"))
    on.kubectl("apply", "--filename=-", given=exported)
    eventually(lambda: on.is_ready(pod), 120)
    assert on.in_pod(pod, look).split() == ["months", "draft", "hidden", "1000"]

    on.configure()
    answer = on.json("setup")
    assert pod_of(answer) == pod and f'name = "{project.container}"' in " ".join(answer["notes"])
    assert on.sh(look).split() == ["months", "draft", "hidden", "1000"]
    docker("rmi", image)


def test_each_failure_has_the_clusters_own_reason(on_cluster, tmp_path):
    on, project = on_cluster, on_cluster.project

    def failure(status, **options):
        error = on.json("up", status=status, **options)["error"]
        return error["code"], f"{error['message']} {error['hint']}"

    on.configure(context="mistyped")
    assert failure(2)[0] == "cluster-context"
    on.configure(namespace="mistyped")
    assert "has no namespace mistyped" in failure(2)[1]

    on.configure()
    config = json.loads((on.cluster.folder / "kubeconfig").read_text())
    config["users"][0]["user"]["as"] = "guest"
    write_files(tmp_path, {"guest": config})
    code, text = failure(3, env={"KUBECONFIG": str(tmp_path / "guest")})
    assert code == "cluster-denied" and 'User "guest" cannot get' in text
    config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{free_port()}"
    write_files(tmp_path, {"down": config})
    assert failure(3, env={"KUBECONFIG": str(tmp_path / "down")})[0] == "cluster-unreachable"

    on.configure(storage_class="mistyped", start_timeout=5)
    code, text = failure(1)
    assert code == "pod-unschedulable" and "PersistentVolumeClaim" in text
    assert on.names() == []

    # A box that worked comes back when its successor cannot start.
    on.configure()
    on.sh("echo months >~/kept")
    pod = pod_of(on.json("status"))
    on.configure("[box]\ngpus = 1", start_timeout=5)
    code, text = failure(1)
    assert code == "pod-unschedulable" and "Insufficient nvidia.com/gpu" in text
    eventually(lambda: on.is_ready(pod))
    on.configure(f'[services.db]\nimage = "{on.cluster.registry}/mistyped:1"')
    code, text = failure(1)
    assert code == "pod-pull" and "not found" in text and "previous box" in text
    eventually(lambda: on.is_ready(pod))
    on.configure("[services.web]\nrun = 'echo no such port; exit 1'\nready = 'false'")
    assert "no such port" in failure(1)[1]
    eventually(lambda: on.is_ready(pod))
    assert on.in_pod(pod, "cat ~/kept") == "months"

    # A quota that the running pod predates does not cost that pod.
    on.configure()
    on.kubectl("create", "quota", "limits", "--hard=limits.memory=8Gi")
    eventually(lambda: on.kubectl("get", "quota", "limits", "--output=jsonpath={.status.used}"))
    assert "box.memory" in on.json("recreate", status=1)["error"]["hint"] and on.is_ready(pod)

    # Another project in a folder of the same name does not take the box over.
    on.configure()
    project.git("checkout", "--quiet", "--orphan", "another")
    project.git("commit", "--quiet", "--message=another project")
    assert failure(1)[0] == "name-taken"


class TestSharedCases(ConvergeCases, SessionCases, DesktopCases):
    # A pod has no doctor, turn or checkpoints, and keeps the keys in its memory.
    test_usage_and_doctor_read_its_files = test_a_turn_runs_on_a_copy = None
    test_a_pi_has_checkpoints_however_it_is_started = test_a_key_is_passed_and_is_in_no_argv = None

    @pytest.fixture(scope="class")
    @classmethod
    def target(cls, projects, kit, cluster):
        on = OnCluster(projects().copy_of(kit), cluster)
        pod = on.json("up")["container"]["name"]

        def sh(script, input=""):
            return on.kubectl(
                "exec",
                "--stdin",
                pod,
                "--container=box",
                "--",
                "sh",
                "-ec",
                f"cd /home/developer; {script}",
                given=input,
            )

        yield Target(on.project, ON, sh, "/opt")
        on.remove()
