"""These tests need a real engine, and fail without one. `./dev test` provides it."""

import ipaddress
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import pytest

from devtools.cluster import private_cluster
from devtools.obedient_model import ObedientModel
from devtools.programs import from_conda
from pibox.core import resources
from pibox.core.templates import render
from pibox.image import bootstrap
from pibox.project.certificates import blocks_in, default_files
from pibox.system import conda
from tests.support import engines, hosts
from tests.support.bystanders import bystanders
from tests.support.cluster import OnCluster
from tests.support.internet import Internet
from tests.support.packages import KIT, KIT_FILES
from tests.support.project import ROOT, Project, docker, run, write_files
from tests.support.provider import KEY
from tests.support.sealed import certificates
from tests.support.servers import Registry, forget_images_of, registry_in
from tests.support.sshd import Sshd


@pytest.fixture(scope="module", autouse=True)
def _bystanders():
    with bystanders(docker, bootstrap.NAME):
        yield


@pytest.fixture(scope="session")
def projects(tmp_path_factory):
    """Makes projects. Their containers and volumes go at the end, and so do the images that only they built."""
    made = []

    def make(name="project"):
        made.append(Project(tmp_path_factory.mktemp("p"), name).with_pi_locked())
        return made[-1]

    yield make
    for project in made:
        if not project.is_removed:
            project.remove()
    tags = {tag for project in made for tag in re.findall(r"Building (pibox:\w+)", project.said)}
    # A worker's folder is inside the run's. Another worker may still be using an image, so the run removes them.
    (tmp_path_factory.getbasetemp() / "built-images").write_text(" ".join(tags))


@pytest.fixture
def project(projects):
    made = projects()
    yield made
    made.remove()


@pytest.fixture(scope="session")
def kit(projects):
    """Built once. Tests work on copies of it."""
    made = projects().configure(KIT, KIT_FILES)
    made.image = made.json("build")["image"]["tag"]
    return made


@pytest.fixture
def idle(project, kit):
    """A workspace whose image is built, with no box yet."""
    project.image = kit.image
    return project.copy_of(kit)


@pytest.fixture
def box(idle):
    idle.pibox("up")
    return idle


@pytest.fixture(scope="session")
def trusting(projects):
    """Built once, with no package. Its image trusts the certificate of the tests' own servers."""
    made = projects().configure("")
    authorities = [os.environ.get("NODE_EXTRA_CA_CERTS", os.devnull), certificates() / "authority.pem"]
    write_files(made.home, {"bundle.pem": "".join(Path(each).read_text() for each in authorities)})
    made.env["NODE_EXTRA_CA_CERTS"] = str(made.home / "bundle.pem")
    made.image = made.json("build")["image"]["tag"]
    return made


@pytest.fixture
def to_seal(project, trusting):
    """A workspace with that image, and a key in its shell."""
    project.image = trusting.image
    project.env |= {"NODE_EXTRA_CA_CERTS": trusting.env["NODE_EXTRA_CA_CERTS"], "THE_KEY": KEY}
    return project.copy_of(trusting)


@pytest.fixture
def internet(gateway):
    with Internet(gateway) as running:
        yield running


@pytest.fixture
def volume(project):
    docker("volume", "create", project.volume)
    return project.volume


@pytest.fixture(scope="session")
def gateway():
    """The host's address on the engine's bridge, where a box reaches a server of the tests' own."""
    bridge = json.loads(docker("network", "inspect", "bridge"))[0]["IPAM"]["Config"][0]
    return bridge.get("Gateway") or str(ipaddress.ip_network(bridge["Subnet"])[1])


@pytest.fixture
def model(gateway):
    with ObedientModel(gateway) as running:
        yield running


@pytest.fixture
def repository(idle, model):
    """A workspace with one commit, whose pi has the obedient model as its default."""
    idle.seed({f".pi/agent/{name}": content for name, content in model.pi_files().items()})
    write_files(idle.home, {".gitconfig": "[user]\nname = Test\nemail = test@example.com\n"})
    write_files(idle.root, {"work.txt": "one\n", ".gitignore": "*.log\npibox.local.toml\n", "ignored.log": "kept\n"})
    idle.git("init", "--quiet", "--initial-branch=main")
    idle.git("add", "--all")
    idle.git("commit", "--quiet", "--message=one")
    return idle


@pytest.fixture
def server(tmp_path, gateway):
    with Sshd(tmp_path / "sshd", gateway) as running:
        yield running


@pytest.fixture(scope="session")
def caches():
    """Variables under which the tests share their downloads, from run to run too."""
    folder = Path(sys.prefix, "test-cache")
    return {"XDG_CACHE_HOME": str(folder), "NPM_CONFIG_CACHE": str(folder / "npm")}


@pytest.fixture(scope="session")
def prepared_base(tmp_path_factory):
    """A base image that has pibox's system packages, so that a build on a variant of it need not wait for apt."""
    folder, name = tmp_path_factory.mktemp("base"), "pibox-test:prepared"
    steps = render("system.Dockerfile.j2", base=bootstrap.NAME, certificates=True, node="").decode()
    authorities = b"".join(dict.fromkeys(block for file in default_files() for block in blocks_in(file)))
    files = {"Dockerfile": steps[: steps.index("ADD ")], "certificates.crt": authorities}
    write_files(folder, files | {"system.sh": (resources.IMAGES / "system.sh").read_bytes()})
    docker("build", "--network=host", "--provenance=false", f"--tag={name}", folder)
    return name


@pytest.fixture(scope="session")
def host_image(tmp_path_factory):
    return hosts.host_image(tmp_path_factory.mktemp("host-image"))


@pytest.fixture(scope="module")
def folder():
    """A temporary folder that any user can reach, unlike tmp_path."""
    with tempfile.TemporaryDirectory(prefix="pibox-tests-", dir="/var/tmp") as made:
        Path(made).chmod(0o755)
        yield Path(made)


@pytest.fixture
def image_registry(tmp_path):
    with registry_in(tmp_path) as address:
        yield address


@pytest.fixture
def registry():
    with Registry(certificates()) as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def cluster():
    with private_cluster() as running:
        yield running
    forget_images_of(running.registry)


@pytest.fixture
def on_cluster(idle, cluster):
    """A workspace with one commit, and a namespace that enforces the restricted profile."""
    yield (made := OnCluster(idle, cluster))
    made.remove()


@pytest.fixture(scope="module")
def wheel_pibox(folder):
    """pibox from a wheel, because another user may not be able to read the clone or its Python."""
    conda.install(folder / "python", f"{folder}/python", "python=3.12")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    run(
        from_conda("uv"),
        "pip",
        "install",
        "--system-certs",
        "--python",
        folder / "python/bin/python",
        *folder.glob("*.whl"),
    )
    return folder / "python/bin/pibox"


@pytest.fixture
def newcomer(request, folder, wheel_pibox):
    """A user other than root, with an empty project."""
    assert os.getuid() == 0, "only root can act as another user"
    with engines.docker_28_and_a_uid_without_a_name(folder / request.node.name, wheel_pibox, None) as made:
        del made.env["PIBOX_TRUST"]
        made.env["PIBOX_BASE"] = os.environ["PIBOX_BASE"]
        made.env["XDG_CACHE_HOME"] = str(folder / "cache")  # so that conda-forge's index is fetched once
        run("install", "-d", "-o", made.ids[0], folder / "cache")
        made.tags = []
        yield made
    docker("rmi", *made.tags, status=None)
