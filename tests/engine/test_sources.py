"""npm, git and folder sources: what the lock pins is what /opt gets."""

import json
import os
import re

import pytest

from tests.support.packages import PI, declare, simple, tool
from tests.support.project import docker, package, run, write_files
from tests.support.servers import Registry, Repository
from tests.support.sshd import Sshd

pytestmark = pytest.mark.matrix

TRUST = {"PIBOX_TRUST": "1"}
OPT = "find /opt -type f -print0 | sort -z | xargs -0 sha256sum; find /opt -printf '%p %m %U %l\\n' | sort"


def library(name, version, **manifest):
    return {
        "package.json": json.dumps({"name": name, "version": version, **manifest}),
        "index.js": f"module.exports = {json.dumps(version)};",
    }


def private_tool(version):
    body = tool(f"v{version[0]}") + "pi.registerCommand(`helper-${helper}`, { handler() {} });"
    imports = 'import helper from "@corp/helper"; import "bundled";'
    needs = {"dependencies": {"@corp/helper": "^1.0.0", "bundled": "1.0.0"}, "bundleDependencies": ["bundled"]}
    return {
        **simple("@corp/tool", body, imports, folder="", version=version, **needs),
        **{f"node_modules/bundled/{name}": text for name, text in library("bundled", "1.0.0").items()},
        f"node_modules/{PI}/package.json": json.dumps({"name": PI, "version": "0.1.0"}),
    }


@pytest.fixture
def registry(tmp_path):
    with Registry(tmp_path) as server:
        yield server
        server.shutdown()


def use(project, registry, tmp_path):
    machines = project.env["NPM_CONFIG_USERCONFIG"]
    ours = f"@corp:registry={registry.url}\r\n{registry.url.removeprefix('https:')}:_authToken=${{CORP_TOKEN}}\r\n"
    (tmp_path / "npmrc").write_text((run("cat", machines, status=None).stdout) + "\n" + ours)
    project.env |= {"NPM_CONFIG_USERCONFIG": str(tmp_path / "npmrc"), "CORP_TOKEN": registry.token}


def test_a_private_registry_whose_latest_moves(project, registry, tmp_path):
    registry.publish(library("@corp/helper", "1.0.0"))
    registry.publish(private_tool("1.0.0"))
    use(project, registry, tmp_path)
    project.configure(declare("tool", source="npm:@corp/tool") + '[box]\nnetwork = "host"\n').pibox("trust")
    assert project.json("lock", status=1)["error"]["code"] == "certificate"

    bundle = tmp_path / "bundle.pem"
    extra = run("cat", project.env.get("NODE_EXTRA_CA_CERTS", os.devnull)).stdout
    bundle.write_text(extra + registry.authority.read_text() + (tmp_path / "authority.key").read_text())
    project.env["NODE_EXTRA_CA_CERTS"] = str(bundle)
    assert project.json("lock", status=1, env={"CORP_TOKEN": "wrong"})["error"]["code"] == "registry-refused"
    first = project.json("setup")
    assert (package(first, "tool")["tools"], package(first, "tool")["commands"]) == (["v1"], ["helper-1.0.0"])

    for client in (
        ["curl", "-s", "-w", "%{http_code}", "-o", "/dev/null"],
        ["node", "-e", "fetch(process.argv[1]).then(r => console.log(r.status))"],
    ):
        assert "401" in project.pibox("exec", "--", *client, registry.url).stdout, "the box trusts the authority"
    assert "://" not in project.lock.read_text() and "127.0.0.1" not in project.lock.read_text()
    image = first["image"]["id"]
    run("docker", "save", "-o", tmp_path / "image.tar", image)
    key_line = (tmp_path / "authority.key").read_text().splitlines()[1]
    run("grep", "-qF", "-e", registry.token, "-e", registry.url, "-e", key_line, tmp_path / "image.tar", status=1)
    (tmp_path / "image.tar").unlink()
    assert registry.token not in project.said + docker("inspect", project.container)
    files = project.sh(OPT)

    registry.publish(library("@corp/helper", "1.1.0"))
    registry.publish(private_tool("2.0.0"))
    assert not project.json("lock")["changed"]
    with (tmp_path / "npmrc").open("a") as npmrc:  # another address for one scope makes every package stage run again
        npmrc.write(f"@other:registry={registry.url}\n")
    project.pibox("down")
    docker("rmi", first["image"]["tag"])
    assert "Installing tool" in project.pibox("up", "--locked").stderr
    assert project.sh(OPT) == files

    assert "~ tool 1.0.0 -> 2.0.0" in project.pibox("lock", "--package", "tool").stdout
    registry.publish(private_tool("2.0.0") | {"extra.js": "// published again under the same version"})
    assert project.json("build", status=1)["error"]["code"] == "integrity"
    project.pibox("lock", "--update", "--package", "tool")
    assert "tool no longer provides the tool v1" in project.pibox("build").stderr
    project.pibox("lock", "--accept-lost-tools")
    second = project.json("setup")
    assert (package(second, "tool")["tools"], package(second, "tool")["commands"]) == (["v2"], ["helper-1.1.0"])


def test_a_git_source_follows_the_remotes_head_and_then_the_lock(project, tmp_path):
    repository = Repository(tmp_path / "remote/tool.git", branch="master")
    files = simple("tool", tool("old"), folder="packages/tool/", dependencies={"is-number": "^7"})
    first = repository.commit(files | {".gitattributes": "*.ts export-ignore\n"})
    repository.git("checkout", "-b", "main")
    repository.commit({"packages/tool/index.ts": "not this branch"})
    repository.git("checkout", "master")
    with Sshd(tmp_path / "sshd") as server:
        project.env["GIT_SSH_COMMAND"] = f"ssh -F {server.client_config()}"
        project.configure(declare("tool", 'path = "packages/tool"', source=f"ssh://server{repository.folder}"))
        assert project.json("lock")["pins"][1]["commit"] == first
        repository.commit(simple("tool", tool("new"), folder="packages/tool/"))
        run("rm", "-r", project.home / ".cache")  # as on a teammate's machine
        assert package(project.json("setup", "--locked"), "tool")["tools"] == ["old"]
        project.sh("test -d /opt/tool/packages/tool/node_modules/is-number")
        project.pibox("lock", "--package", "tool")
        assert package(project.json("setup"), "tool")["tools"] == ["new"]


def test_a_ref_that_does_not_exist_is_an_error(project, tmp_path):
    repository = Repository(tmp_path / "tool")
    repository.commit(simple("tool", tool("old"), folder=""))
    lock = project.lock.read_bytes()
    project.configure(declare("tool", source=f"{repository.url}#main"))
    error = project.json("lock", status=1, env=TRUST)["error"]
    assert error["code"] == "unknown-ref" and "main" in error["message"]
    assert project.lock.read_bytes() == lock


def test_install_scripts_run_only_where_allowed(project):
    for name in ("allowed", "denied"):
        scripts = {"scripts": {"postinstall": "touch ran"}}
        write_files(project.root, simple(name, tool(name), dependencies={"inner": "file:inner"}, **scripts))
        write_files(project.root / name / "inner", library("inner", "1.0.0", **scripts))
    project.configure(declare("allowed", "scripts = true") + declare("denied"))
    project.pibox("setup")
    assert sorted(project.sh("find /opt/allowed /opt/denied -name ran").split()) == [
        "/opt/allowed/inner/ran",
        "/opt/allowed/ran",
    ]
    assert re.fullmatch(r"1\.0\.0", project.sh("cd /opt/denied && node -p 'require(\"inner\")'"))
