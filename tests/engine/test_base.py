"""Base images: from a registry as the default one is, without Node, and from the project's Dockerfile."""

import json

import pytest

from pibox.image.bootstrap import NODE_FOLDER
from tests.support.packages import declare, simple, tool
from tests.support.project import docker, package


@pytest.fixture
def base(image_registry):
    return f"{image_registry}/base:stable"


def publish(name, edition):
    """Leaves no copy on the engine."""
    docker("build", f"--tag={name}", "-", input=f"FROM pibox:bootstrap\nLABEL edition={edition}\n")
    docker("push", name)
    docker("rmi", name)


def test_the_base_stays_at_its_digest_until_the_lock_is_updated(project, base):
    def pinned():
        return json.loads(project.lock.read_text()).get("base")

    publish(base, "first")
    project.configure(f'[image]\nbase = "{base}"\n').pibox("lock")
    assert pinned() is None, "PIBOX_BASE is one person's, and is not pinned"
    del project.env["PIBOX_BASE"]
    project.pibox("lock")
    first = pinned()
    assert first["image"] == base

    publish(base, "second")
    docker("rmi", f"{base.removesuffix(':stable')}@{first['digest']}", status=None)  # as on a teammate's machine
    image = project.json("build", "--locked")["image"]["id"]
    assert docker("inspect", "--format={{.Config.Labels.edition}}", image) == "first" and pinned() == first
    assert project.json("lock", "--package", "image.base")["changed"] and pinned()["digest"] != first["digest"]
    project.configure('[image]\nbase = "another"\n')
    assert "the base image" in project.pibox("build", "--locked", status=1).stderr


def test_a_base_that_was_only_built_here_is_not_pinned_and_a_rebuild_is_followed(project, base):
    def edition_of_a_build():
        done = project.pibox("up", "--json")
        assert json.loads(project.lock.read_text()).get("base") is None
        return docker("inspect", "--format={{.Config.Labels.edition}}", json.loads(done.stdout)["image"]["id"])

    del project.env["PIBOX_BASE"]
    project.configure(f'[image]\nbase = "{base}"\n')
    for edition in ("first", "second"):
        docker("build", f"--tag={base}", "-", input=f"FROM pibox:bootstrap\nLABEL edition={edition}\n")
        assert edition_of_a_build() == edition
    assert "No registry" not in project.pibox("build").stderr, "the registry is not asked at each command"

    docker("push", base)
    project.pibox("lock", "--update")
    assert docker("inspect", "--format={{json .RepoDigests}}", base).count(
        json.loads(project.lock.read_text())["base"]["digest"]
    )


OLD_SYSTEM = f"""
RUN rm -r {NODE_FOLDER} /usr/local/bin/n* && for name in node npm; do \\
    printf '#!/bin/sh\\necho v18.0.0\\n' >/usr/local/bin/$name && chmod 755 /usr/local/bin/$name; done
RUN sed -i --follow-symlinks 's/^VERSION_ID=.*/VERSION_ID=11/' /etc/os-release
"""
OWN_DOCKERFILE = """
FROM pibox-test:old-system AS dev
ENV STAGE=dev
USER nobody
ENTRYPOINT ["false"]
FROM dev AS failing
COPY . /src/
RUN /src/look.sh
"""
OWN_CONFIG = '[image]\ndockerfile = "ci/Dockerfile"\ntarget = "{}"\n[box]\nhide = ["secret"]\n'


@pytest.fixture
def old_system(project, prepared_base):
    """Builds a base that has Node 18 and calls itself Debian 11. Returns a function that builds it again."""

    def build(edition):
        docker("build", f"--tag={name}", "-", input=f"FROM {prepared_base}{OLD_SYSTEM}LABEL edition={edition}\n")

    project.env["PIBOX_BASE"] = name = "pibox-test:old-system"
    build("first")
    yield build
    docker("rmi", name, status=None)


def test_pi_gets_a_node_of_its_own_on_the_projects_dockerfile_which_sees_no_hidden_file(project, old_system):
    files = {"ci/Dockerfile": OWN_DOCKERFILE, "secret/key": "hunter2", "look.sh": "#!/bin/sh\necho /src/*; exit 1\n"}
    files |= simple("x", tool("x"), scripts={"postinstall": "node --version >built-with"})
    packages = declare("x", "scripts = true")
    project.configure(OWN_CONFIG.format("dev") + packages, files).pibox("trust")
    assert package(project.json("setup"), "x")["tools"] == ["x"]
    seen = project.sh("echo $STAGE; node --version; cut -c-3 /opt/x/built-with; find /usr/local/lib/pibox ! -user 0")
    assert seen.split() == ["dev", "v18.0.0", "v24"]

    old_system("second")
    project.pibox("trust", "up")  # `COPY .` now has the lock too
    assert docker("inspect", "--format={{.Config.Labels.edition}}", project.container) == "second"

    (project.root / "look.sh").chmod(0o755)
    said = project.configure(OWN_CONFIG.format("failing") + packages).pibox("trust", "up", status=1).stderr
    assert "/src/ci /src/look.sh" in said and "/src/secret" not in said and project.sh("echo kept") == "kept"


@pytest.mark.release
def test_the_gateway_of_a_box_on_an_old_system_has_a_base_of_its_own(project, old_system):
    project.configure("[seal]\n").pibox("trust", "up")
    version = ". /etc/os-release; echo $VERSION_ID"
    assert project.sh(version) == "11" != docker("exec", f"{project.container}-gateway", "sh", "-c", version)


def test_a_source_of_apt_that_is_gone_stops_only_what_needs_it(prepared_base):
    script = """echo "deb file:/gone stable main" >/etc/apt/sources.list.d/vendor.list
        sh /usr/local/lib/pibox/system.sh only-the-vendor-has-it || echo refused
        sh /usr/local/lib/pibox/system.sh tree && tree --version"""
    refused, _, rest = docker("run", "--rm", "--network=host", prepared_base, "sh", "-c", script).partition("refused")
    assert "apt-unreachable" in refused and "goes on with the others" in rest and "tree v" in rest
