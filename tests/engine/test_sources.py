"""npm, git and folder sources: what the lock pins is what /opt gets."""

import json
import os
import re

from tests.support.packages import PI, declare, library, simple, tool
from tests.support.project import docker, package, run, write_files
from tests.support.sealed import certificates
from tests.support.servers import Repository
from tests.support.sshd import Sshd

TRUST = {"PIBOX_TRUST": "1"}
OPT = "find /opt -type f -print0 | sort -z | xargs -0 sha256sum; find /opt -printf '%p %m %U %l\\n' | sort"


def private_tool(version):
    body = tool(f"v{version[0]}") + "pi.registerCommand(`helper-${helper}`, { handler() {} });"
    imports = 'import helper from "@corp/helper"; import "bundled";'
    needs = {"dependencies": {"@corp/helper": "^1.0.0", "bundled": "1.0.0"}, "bundleDependencies": ["bundled"]}
    return {
        **simple("@corp/tool", body, imports, folder="", version=version, **needs),
        **{f"node_modules/bundled/{name}": text for name, text in library("bundled", "1.0.0").items()},
        f"node_modules/{PI}/package.json": json.dumps({"name": PI, "version": "0.1.0"}),
    }


def use(project, registry, tmp_path):
    machines = project.env["NPM_CONFIG_USERCONFIG"]
    ours = f"@corp:registry={registry.url}\r\n{registry.url.removeprefix('https:')}:_authToken=${{CORP_TOKEN}}\r\n"
    (tmp_path / "npmrc").write_text((run("cat", machines, status=None).stdout) + "\n" + ours)
    project.env |= {"NPM_CONFIG_USERCONFIG": str(tmp_path / "npmrc"), "CORP_TOKEN": registry.token}


def in_the_layers(image, *texts):
    """Returns those that are in a layer or in the config. The engine may have compressed the layers."""
    script = 'docker save "$0" | tar -x --to-command="gzip -dcf" | LC_ALL=C grep -aoF "$@"'
    found = run("bash", "-o", "pipefail", "-c", script, image, *(f"--regexp={text}" for text in texts))
    return set(found.stdout.splitlines())


def test_a_private_registry_whose_latest_moves(project, registry, tmp_path):
    registry.publish(library("@corp/helper", "1.0.0"))
    registry.publish(private_tool("1.0.0"))
    use(project, registry, tmp_path)
    project.configure(declare("tool", source="npm:@corp/tool") + '[box]\nnetwork = "host"\n').pibox("trust")
    assert project.json("lock", status=1)["error"]["code"] == "certificate"

    bundle = tmp_path / "bundle.pem"
    extra = run("cat", project.env.get("NODE_EXTRA_CA_CERTS", os.devnull)).stdout
    bundle.write_text(extra + registry.authority.read_text() + (certificates() / "authority.key").read_text())
    project.env["NODE_EXTRA_CA_CERTS"] = str(bundle)
    assert project.json("lock", status=1, env={"CORP_TOKEN": "wrong"})["error"]["code"] == "registry-refused"
    registry.needs_certificate = True
    assert project.json("lock", status=1)["error"]["code"] == "registry-refused"
    with (tmp_path / "npmrc").open("a") as npmrc:
        for key, file in {"certfile": "server.pem", "keyfile": "key.pem"}.items():
            npmrc.write(f"{registry.url.removeprefix('https:')}:{key}={certificates() / file}\n")
    first = project.json("setup")
    assert (package(first, "tool")["tools"], package(first, "tool")["commands"]) == (["v1"], ["helper-1.0.0"])

    for client in (
        ["curl", "-s", "-w", "%{http_code}", "-o", "/dev/null"],
        ["node", "-e", "fetch(process.argv[1]).then(r => console.log(r.status))"],
    ):
        assert "401" in project.pibox("exec", "--", *client, registry.url).stdout, "the box trusts the authority"
    assert "://" not in project.lock.read_text() and "127.0.0.1" not in project.lock.read_text()
    image = first["image"]["id"]
    key_line = (certificates() / "key.pem").read_text().splitlines()[1]
    project.sh(f"! grep -rqsF -e '{key_line}' /opt /tmp /etc /run", root=True)
    key_line = (certificates() / "authority.key").read_text().splitlines()[1]
    assert in_the_layers(image, "@corp/helper", registry.token, registry.url, key_line) == {"@corp/helper"}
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


def test_a_pin_that_is_not_approved_is_installed_without_the_token(project, registry, tmp_path):
    registry.publish(library("@corp/helper", "1.0.0"))
    registry.publish(private_tool("1.0.0"))
    use(project, registry, tmp_path)
    authorities = [os.environ.get("NODE_EXTRA_CA_CERTS", os.devnull), registry.authority]
    (tmp_path / "bundle.pem").write_text(run("cat", *authorities).stdout)
    project.env["NODE_EXTRA_CA_CERTS"] = str(tmp_path / "bundle.pem")
    project.configure(declare("other", source="npm:@corp/tool")).pibox("lock", env={"PIBOX_TRUST": "1"})
    done = project.pibox("build", status=2)
    assert "other cannot be fetched without your logins" in done.stderr and "pibox trust" in done.stderr
    assert project.json("trust", "build")["built"]


def test_a_git_source_follows_the_remotes_head_and_then_the_lock(project, tmp_path):
    repository = Repository(tmp_path / "remote/tool.git", branch="master")
    needs = {"is-number": "^7", "is-odd": "*"}  # the second is a sibling, and also a package on npm
    imports = 'import sibling from "is-odd"; if (sibling !== "0.0.1") throw new Error("not the sibling");'
    files = simple("tool", tool("old"), imports, folder="packages/tool/", dependencies=needs)
    files |= {f"packages/shared/{name}": text for name, text in library("is-odd", "0.0.1").items()}
    files["package.json"] = {"workspaces": ["packages/*"]}
    first = repository.commit(files | {".gitattributes": "*.ts export-ignore\n"})
    repository.git("checkout", "-b", "main")
    repository.commit({"packages/tool/index.ts": "not this branch"})
    repository.git("checkout", "master")
    with Sshd(tmp_path / "sshd") as server:
        project.env["GIT_SSH_COMMAND"] = f"ssh -F {server.client_config()}"
        project.configure(declare("tool", 'path = "packages/tool"', source=f"ssh://server{repository.folder}"))
        assert project.json("lock", status=2)["error"]["code"] == "not-approved"
        assert project.json("trust", "lock")["pins"][1]["commit"] == first
        repository.commit(simple("tool", tool("new"), folder="packages/tool/"))
        run("rm", "-r", project.home / ".cache")  # as on a teammate's machine
        assert package(project.json("setup", "--locked"), "tool")["tools"] == ["old"]
        project.sh("test -d /opt/tool/node_modules/is-number")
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
        own = {"scripts": {"postinstall": "touch ran", "prepare": "echo once >>prepared"}}
        write_files(project.root, simple(name, tool(name), dependencies={"inner": "file:inner"}, **own))
        write_files(project.root / name / "inner", library("inner", "1.0.0", **scripts))
    project.configure(declare("allowed", "scripts = true") + declare("denied"))
    said = project.pibox("setup").stderr
    assert "denied is installed without running the install script of denied" in said and "allowed is" not in said
    assert project.sh("cat /opt/allowed/prepared; test ! -e /opt/denied/prepared") == "once"
    assert sorted(project.sh("find /opt/allowed /opt/denied -name ran").split()) == [
        "/opt/allowed/inner/ran",
        "/opt/allowed/ran",
    ]
    assert re.fullmatch(r"1\.0\.0", project.sh("cd /opt/denied && node -p 'require(\"inner\")'"))


def test_a_minimum_release_age_holds_for_packages_and_their_dependencies(project, registry, tmp_path):
    for version, days_ago in (("1.0.0", 30), ("1.1.0", 1)):
        registry.publish(library("@corp/helper", version), days_ago)
        registry.publish(library("@corp/tool", version, dependencies={"@corp/helper": "^1"}), days_ago)
    use(project, registry, tmp_path)
    with (tmp_path / "npmrc").open("a") as npmrc:  # nothing else trusts the registry's authority
        npmrc.write(f"cafile={registry.authority}\nmin-release-age=7\n")
    project.env["PIBOX_TRUST"] = "1"

    def locked(*options):
        project.pibox("lock", *options)
        pin = json.loads(project.lock.read_text())["packages"]["tool"]
        return pin["version"], pin["tree"]["node_modules/@corp/helper"]["version"]

    project.configure(config := declare("tool", source="npm:@corp/tool"))
    assert locked() == ("1.0.0", "1.0.0")
    project.configure('min_release_age = "12h"\n' + config)
    assert locked("--package", "tool") == ("1.1.0", "1.1.0")
    project.configure(config)
    assert locked("--package", "tool") == ("1.1.0", "1.1.0"), "what is locked is not taken back"

    project.lock.unlink()
    project.with_pi_locked().configure(declare("tool", source="npm:@corp/tool@1.1.0"))
    assert project.json("lock", status=1)["error"]["code"] == "too-new"
    for exempt, versions in (("@corp/tool", ("1.1.0", "1.0.0")), ("@corp/*", ("1.1.0", "1.1.0"))):
        project.env["npm_config_min_release_age_exclude"] = exempt
        assert locked("--package", "tool") == versions
    del project.env["npm_config_min_release_age_exclude"]
    integrity = registry.packuments["@corp/helper"]["versions"]["1.1.0"]["dist"]["integrity"]
    shipped = {"packages": {"node_modules/@corp/helper": {"version": "1.1.0", "integrity": integrity}}}
    files = simple("own", "", dependencies={"@corp/helper": "^1"}) | {"own/package-lock.json": shipped}
    error = project.configure(declare("own"), files).json("lock", status=1)["error"]
    assert error["code"] == "too-new" and "@corp/helper@1.1.0" in error["message"]
