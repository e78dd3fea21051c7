"""A command in a pod, and the submission of many runs, on the tests' cluster.

--cluster: The tests' own cluster on the same machine. `kubectl exec true` runs in a pod of the stock image.
Submitting runs: `run --detach`, until its first pod has started. The count leaves out `kubectl get events`, with
  which pibox explains a slow start.
"""

import json
import math
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.bench import PIBOX, Bench
from benchmarks.measure import Row, medians, peak_mib, run
from devtools.cluster import ADDRESS, CONTEXT, private_cluster
from devtools.obedient_model import ObedientModel

ON = ("--cluster", "bench")


def measure(bench: Bench) -> Iterator[Row]:
    with private_cluster() as cluster, ObedientModel("127.0.0.1") as model, cluster.reaching(model.server_port):
        folder, namespace = shutil.copytree(bench.workspace, bench.folder / "cluster"), cluster.new_namespace()
        table = f'context = "{CONTEXT}"\nnamespace = "{namespace}"\nimage = "{cluster.registry}/box"\n'
        (folder / "pibox.local.toml").write_text(f"[clusters.bench]\n{table}")
        run(["git", "-C", folder, "add", "--all"])
        run(
            ["git", "-C", folder, "-c", "user.name=bench", "-c", "user.email=bench@example.com", "commit", "-qm", "one"]
        )
        variables = {**cluster.environment, "KUBECACHEDIR": f"{bench.folder}/kube"}
        variables |= {"PIBOX_CONFIG": f"{folder}/pibox.toml", "PIBOX_TRUST": "1"}
        env = ["env", *(f"{name}={value}" for name, value in variables.items())]
        pod = json.loads(run([*env, PIBOX, "up", *ON, "--json"]))["container"]["name"]

        cluster.kubectl("create", f"--namespace={namespace}", "--filename=-", given=_plain_pod(bench, cluster.registry))
        cluster.kubectl("wait", f"--namespace={namespace}", "--for=condition=Ready", "pod/stock", "--timeout=300s")
        plain = [*env, "kubectl", f"--namespace={namespace}", "exec", "stock", "--", "true"]
        times = medians({"pibox": [*env, PIBOX, "exec", *ON, "--", "true"], "kubectl": plain}, bench.runs * 3)
        yield Row("exec --cluster -- true", times["pibox"], math.inf, "kubectl exec true", times["kubectl"])

        model.url = model.url.replace("127.0.0.1", ADDRESS)
        for file, content in model.pi_files().items():
            write = ["sh", "-c", 'printf %s "$1" >~/.pi/agent/"$0"', file, json.dumps(content)]
            cluster.kubectl("exec", f"--namespace={namespace}", pod, "--container=box", "--", *write)
        calls = _count_calls(bench.folder, cluster.folder / "bin/kubectl")
        counted, made = [*env, f"PATH={calls.parent}:{os.environ['PATH']}", str(PIBOX)], {}
        for count in (1, 100):
            calls.write_text("")
            peak = peak_mib([*counted, "run", *ON, "forever", f"--count={count}", "--jobs=1", "--detach"])
            made[count] = len(calls.read_text())
            names = [each["name"] for each in json.loads(run([*env, PIBOX, "runs", *ON, "--json"]))["runs"]]
            run([*env, PIBOX, "runs", *ON, *(f"--discard={name}" for name in names)])
        yield Row("kubectl calls to submit 100 runs, against those for one", made[100], made[1], unit="calls")
        yield Row("Peak memory of submitting 100 runs", peak, 120)


def _plain_pod(bench: Bench, registry: str) -> str:
    """Returns a pod of the stock image, which has nothing of pibox's."""
    run(["docker", "tag", bench.stock.image, image := f"{registry}/stock"])
    run(["docker", "push", image])
    run(["docker", "rmi", image])
    rights = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}, "runAsNonRoot": True}
    rights |= {"runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}
    container = {"name": "stock", "image": image, "command": ["sleep", "infinity"], "securityContext": rights}
    return json.dumps(
        {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "stock"}, "spec": {"containers": [container]}}
    )


def _count_calls(folder: Path, kubectl: Path) -> Path:
    """Returns a file that gets a byte for each call of the kubectl beside it, except a look at a slow pod's events."""
    (folder / "counting").mkdir()
    count = 'case $* in *" get events "*) ;; *) echo >>"${0%/*}/calls" ;; esac'
    (script := folder / "counting/kubectl").write_text(f'#!/bin/sh\n{count}\nexec {kubectl} "$@"\n')
    script.chmod(0o755)
    return folder / "counting/calls"
