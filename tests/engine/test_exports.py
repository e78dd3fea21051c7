"""Each export, run by the tool that it is for."""

import json
import os
from contextlib import contextmanager

import pytest

from devtools.programs import devcontainer, from_conda
from tests.support.packages import AWKWARD
from tests.support.project import docker, package, run, write_files
from tests.support.servers import eventually, free_port, serving
from tests.support.services import postgres_image, postgres_service

pytestmark = pytest.mark.matrix

TEXT = AWKWARD.replace("${X}", "$(HOME) 😀\n")
BOX = f"""[box]
env = {{ TEXT = {json.dumps(TEXT, ensure_ascii=False)} }}
pass_env = ["THE_KEY"]
on_create = ['echo "made$THE_KEY" >>~/created']
memory = "2g"
cpus = 1
"""
SHOW = 'printf "%s|" "$TEXT" "$THE_KEY" "$(id -u)" "$(cat ~/created)"'


@pytest.fixture
def exporting(projects, kit):
    project = projects("a b,$c").copy_of(kit)
    project.env["THE_KEY"] = "hunter2"
    run("git", "init", project.root)
    yield project.local(f'{BOX}private = ["node_modules"]\nports = [{free_port()}]\n')
    project.remove()


def exported(project, kind, name, *flags):
    text = project.pibox("export", kind, *flags).stdout
    assert "hunter2" not in text
    write_files(project.root, {name: text})
    return text


def passes(project, container):
    eventually(lambda: docker("exec", container, "sh", "-c", "ls /var/tmp/pibox-created; true"))
    answer = project.json("verify", "--container", container)
    assert {check["status"] for check in answer["checks"]} == {"pass"}
    assert package(answer, "pi-fork")["tools"] == ["fork"]


def test_compose(exporting):
    def compose(*words, **options):
        return run(from_conda("docker-compose"), *words, cwd=exporting.root, env=exporting.env, **options).stdout

    exported(exporting, "compose", "compose.yaml")
    try:
        compose("up", "--detach", "--wait")
        passes(exporting, container := compose("ps", "--quiet").strip())
        inside = ["exec", "--user", "developer", "box", "sh", "-c"]
        assert compose(*inside, SHOW) == f"{TEXT}|hunter2|{os.getuid()}|made|"
        compose(*inside, "touch node_modules/x && ! touch .git/hooks/x")
        docker("exec", container, "rm", "-r", "/opt/hooks")
        exporting.json("verify", "--container", container, status=1)
    finally:
        compose("down", "--volumes")
    assert docker("volume", "ls", "--quiet", f"--filter=name={exporting.volume}")
    exporting.json("verify", "--container", container, status=3)


def test_compose_starts_the_box_after_its_services(idle):
    def compose(*words):
        return run(from_conda("docker-compose"), *words, cwd=idle.root, env=idle.env).stdout

    web = "[services.web]\nrun = 'id -un >/data/who; python3 -m http.server -d /data'\ndata = '/data'\n"
    reach = "(: </dev/tcp/127.0.0.1/5432) && curl -sf localhost:8000/who >~/created"
    box = f"[box]\non_create = ['{reach}']\nshm = '300m'\npids = 500\nports = [{free_port()}]\n"
    idle.local(f"{box}{postgres_service(postgres_image())}{web}ready = 'curl -sf localhost:8000/who'\n")
    idle.env["TZ"] = "Asia/Tokyo"
    exported(idle, "compose", "compose.yaml")
    try:
        compose("up", "--detach", "--wait")
        passes(idle, container := compose("ps", "--quiet", "box").strip())
        assert docker("exec", container, "sh", "-c", "cat ~developer/created; echo $TZ") == "developer\nAsia/Tokyo"
        limits = docker("inspect", "--format={{.HostConfig.ShmSize}} {{.HostConfig.PidsLimit}}", container)
        assert limits == f"{300 * 2**20} 500"
    finally:
        compose("down", "--volumes")


def test_devcontainer(exporting):
    def cli(command, *words):
        return run(*devcontainer(), command, f"--workspace-folder={exporting.root}", *words, env=exporting.env).stdout

    exported(exporting, "devcontainer", ".devcontainer.json")
    container = json.loads(cli("up"))["containerId"]
    try:
        passes(exporting, container)
        assert cli("exec", "sh", "-c", SHOW) == f"{TEXT}|hunter2|{os.getuid()}|made|"
    finally:
        docker("rm", "--force", container)


@contextmanager
def api_server(folder):
    etcd, peer, port = (f"http://127.0.0.1:{free_port()}" for _ in range(3))
    port = int(port.rpartition(":")[2])
    server = from_conda("kube-apiserver", "kubernetes-server=1.34", "kubernetes-client=1.34", "etcd")
    (folder / "tokens").write_text("token,admin,1,system:masters\n")
    run("openssl", "genrsa", "-out", folder / "key")
    storing = [f"--data-dir={folder}/etcd", f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"]
    options = [f"--etcd-servers={etcd}", f"--cert-dir={folder}", f"--secure-port={port}", "--bind-address=127.0.0.1"]
    options += [
        f"--token-auth-file={folder}/tokens",
        "--endpoint-reconciler-type=none",
        "--advertise-address=127.0.0.1",
    ]
    options += [f"--service-account-{kind}-file={folder}/key" for kind in ("key", "signing-key")]
    options += ["--service-account-issuer=https://test.invalid", "--service-cluster-ip-range=10.0.0.0/24"]

    def kubectl(*words, **more):
        address = [
            f"--server=https://127.0.0.1:{port}",
            f"--certificate-authority={folder}/apiserver.crt",
            "--token=token",
        ]
        return run(server.with_name("kubectl"), *address, "--namespace=team", *words, env={"HOME": folder}, **more)

    with (
        serving(server.with_name("etcd"), *storing, f"--listen-peer-urls={peer}", port=int(etcd.rpartition(":")[2])),
        serving(server, *options, port=port),
    ):
        eventually(lambda: not kubectl("create", "namespace", "team", status=None).returncode)
        yield kubectl


def test_kubernetes(idle, tmp_path):
    idle.local(f"{BOX}ports = [8080]\n")
    assert "--push" in idle.pibox("export", "kubernetes", status=2).stderr
    text = exported(idle, "kubernetes", "box.yaml", "--image", idle.image)
    with api_server(tmp_path) as kubectl:
        modes = (f"pod-security.kubernetes.io/{mode}=restricted" for mode in ("enforce", "warn"))
        kubectl("label", "namespace", "team", *modes)
        kubectl("create", "serviceaccount", "default")
        apply = ["apply", "--warnings-as-errors", "--filename=-"]
        lax = text.replace("allowPrivilegeEscalation: false", "allowPrivilegeEscalation: true")
        assert "PodSecurity" in kubectl(*apply, "--dry-run=server", input=lax, status=1).stderr
        kubectl(*apply, input=text)
        pod = json.loads(kubectl("get", "statefulset", idle.container, "--output=json").stdout)["spec"]["template"][
            "spec"
        ]

    # As a kubelet would run that pod: not as root, with no capability, on claims that belong to root and the fsGroup.
    box, user = pod["containers"][0], "{runAsUser}:{runAsGroup}".format(**pod["securityContext"])
    variables = {each["name"]: each.get("value", "hunter2").replace("$$", "$") for each in box["env"]}
    assert box["env"][-1]["valueFrom"] == {"secretKeyRef": {"name": idle.container, "key": "THE_KEY"}}
    assert pod["volumes"] == [{"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": str(2**30)}}]
    claimed = [each for each in box["volumeMounts"] if each["name"] != "shm"]
    claims = [f"--volume={idle.container}-{each['name']}:{each['mountPath']}:nocopy" for each in claimed]
    prepare = "chown 0:1000 /workspace /home/developer; chmod 2775 /workspace /home/developer"
    docker("run", "--rm", *claims, "--entrypoint=sh", idle.image, "-c", prepare)
    options = [f"--user={user}", "--cap-drop=ALL", "--security-opt=no-new-privileges", f"--workdir={box['workingDir']}"]
    options += [*claims, *(f"--env={name}={value}" for name, value in variables.items())]
    docker(
        "run", "-d", f"--name={idle.container}", *options, box["image"], *(w.replace("$$", "$") for w in box["args"])
    )
    passes(idle, idle.container)
    docker("exec", idle.container, *box["readinessProbe"]["exec"]["command"])
    assert (
        docker("exec", idle.container, "sh", "-c", f"git init -q; git status -s; {SHOW}")
        == f"{TEXT}|hunter2|1000|made|"
    )
