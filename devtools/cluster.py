"""A real Kubernetes cluster of two nodes, with a registry. It changes no sysctl or firewall rule of the machine.

It has no DNS, Service addresses, route out or network policies. Its volumes are a fixed stock of local folders.
"""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from devtools import debian
from devtools.engines import temporary_folder
from devtools.programs import from_conda
from pibox.core.errors import StepFailed
from pibox.system.console import tell

VERSION = "1.34"
NODES, VOLUMES = 2, 120
ADDRESS = "10.244.0.1"  # of the nodes, as a pod sees them
CONTEXT = "test"
START_TIME = 180


class Cluster(NamedTuple):
    """Any user can read its folder, which has kubectl and an administrator's kubeconfig."""

    folder: Path
    pid: int  # of a process in its network namespace
    registry: str

    @property
    def environment(self) -> dict[str, str]:
        return {"PATH": f"{self.folder}/bin:{os.environ['PATH']}", "KUBECONFIG": f"{self.folder}/kubeconfig"}

    def kubectl(self, *arguments: str, given: str = "", check: bool = True) -> str:
        command = [f"{self.folder}/bin/kubectl", f"--cache-dir={self.folder}/cache", *arguments]
        done = subprocess.run(command, env=self.environment, input=given, capture_output=True, text=True, timeout=600)
        if check and done.returncode:
            raise StepFailed("cluster", f"kubectl {' '.join(arguments)} failed: {done.stderr}")
        return done.stdout.strip()

    def new_namespace(self) -> str:
        """Returns a namespace that enforces the restricted profile."""
        name = f"team-{os.urandom(4).hex()}"
        self.kubectl("create", "namespace", name)
        self.kubectl("label", "namespace", name, "pod-security.kubernetes.io/enforce=restricted")
        self.kubectl("wait", "--for=create", "serviceaccount/default", f"--namespace={name}")
        return name

    @property
    def _inside(self) -> list[str]:
        return ["nsenter", f"--target={self.pid}", "--net"]

    @contextmanager
    def reaching(self, port: int, at: str = ADDRESS) -> Iterator[None]:
        """Makes a port of this machine's loopback appear at an address in the cluster."""
        path = self.folder / f"out-{port}"
        with (
            _running(["socat", f"UNIX-LISTEN:{path},fork", f"TCP:127.0.0.1:{port},nodelay"]),
            _running([*self._inside, "socat", _listener(at, port), f"UNIX:{path}"]),
        ):
            yield

    @contextmanager
    def api_at(self, port: int) -> Iterator[None]:
        path = self.folder / "api"
        with (
            _running([*self._inside, "socat", f"UNIX-LISTEN:{path},fork", "TCP:127.0.0.1:6443,nodelay"]),
            _running(["socat", _listener("127.0.0.1", port), f"UNIX:{path}"]),
        ):
            yield


@contextmanager
def private_cluster() -> Iterator[Cluster]:
    """Starts a cluster. At the end of the block it is stopped, and everything in it is deleted."""
    if os.getuid():
        raise StepFailed("cluster", "Only root can start a private Kubernetes cluster.", "Run this with sudo.")
    debian.install({"socat": "socat", "docker-registry": "docker-registry", "runc": "runc", "ip": "iproute2"})
    parts = (f"kubernetes-{part}={VERSION}" for part in ("server", "node", "client"))
    kubernetes = from_conda("kubelet", *parts, "etcd").parent
    runtime = debian.unpacked("forky", "containerd", "containernetworking-plugins", "busybox-static")
    with ExitStack() as stack:
        folder, api_port, registry_port = stack.enter_context(temporary_folder("cluster")), _free_port(), _free_port()
        _lay_out(folder, kubernetes, api_port)
        variables = {
            "PATH": f"{kubernetes}:{runtime}/usr/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "HOME": str(folder),
            "KUBECONFIG": f"{folder}/kubeconfig-inside",
            "BUSYBOX": f"{runtime}/usr/bin/busybox",
            "CNI_PLUGINS": f"{runtime}/usr/lib/cni",
            "CGROUP": stack.enter_context(_cgroups(folder.name)),
        }
        tell(f"Starting a private Kubernetes {VERSION}")
        namespaces = ["--mount", "--propagation=private", "--pid", "--net", "--uts", "--ipc", "--mount-proc"]
        script = ["bash", str(Path(__file__).with_name("cluster.sh")), "cluster", str(NODES)]
        pid = stack.enter_context(_running(["unshare", *namespaces, "--fork", *script], env=variables, cwd=folder))
        cluster = Cluster(folder, pid, f"127.0.0.1:{registry_port}")
        storage = {"filesystem": {"rootdirectory": f"{folder}/registry"}}
        settings = {"version": "0.1", "storage": storage, "http": {"addr": cluster.registry}}
        (folder / "registry.yml").write_text(json.dumps(settings))
        stack.enter_context(_running(["docker-registry", "serve", f"{folder}/registry.yml"]))
        _await(cluster, "its network", (folder / "pause.tar").exists)
        stack.enter_context(cluster.api_at(api_port))
        stack.enter_context(cluster.reaching(registry_port, "127.0.0.1"))
        untainted = ["get", "nodes", "--output=jsonpath={range .items[*]}[{.spec.taints}]{end}"]
        _await(cluster, "its nodes", lambda: cluster.kubectl(*untainted, check=False) == "[]" * NODES)
        cluster.kubectl("create", "--filename=-", given="\n".join(map(json.dumps, _storage(folder))))
        yield cluster


def _lay_out(folder: Path, kubernetes: Path, api_port: int) -> None:
    for name in ("bin", "log"):
        (folder / name).mkdir()
    shutil.copy(kubernetes / "kubectl", folder / "bin")
    key, certificate = folder / "tls.key", folder / "tls.crt"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=admin/O=system:masters"]
    names = ["-addext", f"subjectAltName=IP:127.0.0.1,IP:{ADDRESS}"]
    subprocess.run([*request, *names, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    key.chmod(0o644)
    for name, port in {"kubeconfig": api_port, "kubeconfig-inside": 6443}.items():
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(certificate)}
        config = {
            "current-context": CONTEXT,
            "contexts": [{"name": CONTEXT, "context": {"cluster": CONTEXT, "user": "admin"}}],
            "clusters": [{"name": CONTEXT, "cluster": server}],
            "users": [{"name": "admin", "user": {"client-certificate": str(certificate), "client-key": str(key)}}],
        }
        (folder / name).write_text(json.dumps({"apiVersion": "v1", "kind": "Config", **config}))


def _storage(folder: Path) -> Iterator[dict[str, Any]]:
    yield {
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "local", "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": "kubernetes.io/no-provisioner",
        "volumeBindingMode": "WaitForFirstConsumer",
    }
    for number in range(VOLUMES):
        (path := folder / "volumes" / str(number)).mkdir(parents=True)
        (path / "lost+found").mkdir(0o700)  # as on a cloud's disk
        node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [f"node{number % NODES + 1}"]}
        spec = {
            "storageClassName": "local",
            "capacity": {"storage": "100Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(path)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [node]}]}},
        }
        yield {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": f"local-{number}"}, "spec": spec}


@contextmanager
def _cgroups(name: str) -> Iterator[str]:
    """A kubelet needs its cgroup to exist, in each hierarchy."""
    mounts = (line.split() for line in Path("/proc/mounts").read_text().splitlines())
    tops = [Path(fields[1], name) for fields in mounts if fields[2] in ("cgroup", "cgroup2")]
    for group in (each for top in tops for each in (top, *(top / f"node{n + 1}" for n in range(NODES)))):
        group.mkdir(exist_ok=True)
        for file in (group / each for each in ("cpuset.cpus", "cpuset.mems") if (group / each).exists()):
            file.write_text((group.parent / file.name).read_text())
    try:
        yield name
    finally:
        time.sleep(1)  # until the kernel has ended the last of the pods
        subprocess.run(["find", *tops, "-depth", "-type", "d", "-delete"], stderr=subprocess.DEVNULL)


@contextmanager
def _running(command: list[str], **options: Any) -> Iterator[int]:
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet, process_group=0, **options) as process:
        try:
            yield process.pid
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _await(cluster: Cluster, what: str, is_ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + START_TIME
    while not is_ready():
        if time.monotonic() > deadline:
            ends = (f"{file.name}: {file.read_text()[-600:]}" for file in (cluster.folder / "log").iterdir())
            raise StepFailed("cluster", "\n".join([f"The cluster did not get {what} ready.", *ends]))
        time.sleep(0.5)


def _listener(address: str, port: int) -> str:
    return f"TCP-LISTEN:{port},bind={address},fork,reuseaddr,nodelay,backlog=64"


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return int(server.getsockname()[1])
