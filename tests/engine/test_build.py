"""An image whose tools do not load never gets the tag, and a failure leaves all as it was."""

import os
import re
import signal

import pytest

from tests.support.packages import KIT, declare, extension, simple, skill, tool
from tests.support.project import docker, package, run, write_files
from tests.support.servers import eventually, free_port
from tests.support.wrapped import wrap_docker


def refused(project, **options):
    """The message of a build that must fail in the probe."""
    lock = project.lock.read_bytes()
    done = project.pibox("build", status=1, **options)
    tag = re.search(r"Building (pibox:\w+)", done.stderr)[1]
    assert docker("images", "--quiet", tag) == ""
    assert project.lock.read_bytes() == lock
    return done.stderr.partition("pibox: The new image did not pass")[2]


def test_packages_that_pi_takes_nothing_or_too_little_from(project):
    files = {
        "hollow/package.json": {"pi": {"extensions": ["gone.ts"]}},
        "half/package.json": {"pi": {"extensions": ["gone.ts"], "skills": ["skills"]}},
        "half/skills/left/SKILL.md": skill("left"),
        **simple("other", tool("another")),
        **simple("late", 'pi.on("session_start", () => { throw new Error("no luck"); });'),
        **simple("fine", tool("fine")),
    }
    files |= {f"{name}/skills/{name}/SKILL.md": skill(name) for name in ("unbuilt", "dangling", "typo")}
    files["unbuilt/package.json"] = {"pi": {"extensions": ["./dist/*.js"], "skills": ["skills"]}}
    files["typo/extensions/a.ts"] = extension(tool("a"))
    (project.root / "dangling/extensions").mkdir(parents=True)
    (project.root / "dangling/extensions/x.ts").symlink_to("../../shared/x.ts")
    config = declare("typo", 'extensions = ["extensions/aa.ts"]') + declare("unbuilt") + declare("dangling")
    config += "".join(map(declare, ["hollow", "half", "late"])) + declare("fine", 'extensions = ["index.ts", "*.ts"]')
    config += declare("other", 'expect.tools = ["fine"]')
    message = refused(project.configure('[image]\nrun = ["mkdir -p /home/developer/.cargo"]\n' + config, files))
    assert "hollow: pi loads nothing from /opt/hollow" in message
    assert "half: Its package.json or a link names gone.ts" in message
    assert "unbuilt: Its package.json or a link names dist/*.js" in message
    assert "dangling: Its package.json or a link names extensions/x.ts" in message
    assert "typo: Nothing loads for extensions/aa.ts in its extensions filter" in message
    assert "other: pi did not load the tool fine from this package. It provides tools another" in message
    assert "late: session_start: no luck" in message
    assert "/home/developer/.cargo" in message
    assert "fine:" not in message


@pytest.mark.journey
def test_two_packages_with_one_tool_and_one_that_throws(project):
    files = simple("first", tool("web_search")) | simple("second", tool("web_search"))
    files |= simple("thrower", 'throw new Error("no luck");')
    message = refused(project.configure("".join(map(declare, ["first", "second", "thrower"])), files))
    assert re.search(r'second: Tool "web_search" conflicts with /opt/first', message)
    assert re.search(r"thrower: .*no luck", message)


@pytest.mark.parametrize(
    "body",
    ["await new Promise(() => {});", "process.exit(0);", "setInterval(() => {}, 99); await new Promise(() => {});"],
)
def test_an_extension_that_keeps_pi_from_starting(project, body):
    files = simple("before", tool("before")) | simple("culprit", body) | simple("later", tool("later"))
    project.configure("".join(map(declare, ["before", "culprit", "later"])), files)
    message = refused(project, env={"PIBOX_PROBE_TIMEOUT": "10"})
    assert "because of culprit" in message and "before:" not in message and "later:" not in message


def test_an_extension_that_needs_a_newer_pi(project):
    """Its skills would still load."""
    project.configure(declare("pi-subagents", source="npm:pi-subagents@0.88.1"), pi='[pi]\nversion = "0.83.0"\n')
    message = refused(project)
    assert "pi-subagents 0.88.1 asks for @earendil-works/pi-ai >=1.2.0; this is pi 0.83.0" in message


def test_no_second_pi_and_no_secret_file_is_vendored(kit):
    found = docker("run", "--rm", kit.image, "find", "/opt/pi-fork", "/opt/pi-aliases", "-maxdepth", "2").split()
    assert [path for path in found if "/node_modules/" in path] == ["/opt/pi-fork/node_modules/is-number"]
    assert not {"/opt/pi-fork/.env", "/opt/pi-fork/.npmrc"} & set(found)


def test_the_cache_is_warm_for_any_user(kit):
    script = "PI_OFFLINE=1 JITI_DEBUG=1 NODE_DEBUG_NATIVE=COMPILE_CACHE pi --list-models 2>&1"
    said = docker("run", "--rm", "--network=none", "-e", "PIBOX_UID=4321", kit.image, "sh", "-c", script)
    assert "[hit]" in said and "[miss]" not in said
    assert "was accepted" in said and "was rejected" not in said, "V8's cache"


def test_a_build_that_buildkit_gives_up_on_is_tried_again(idle, tmp_path):
    """The race cannot be made to happen, so a script in front of the real docker reports it."""
    script = f"""case "$*" in *--tag=pibox:building-*) if rmdir {tmp_path}/fail/* 2>/dev/null; then
    echo "#9 ERROR: executor failed running [true]: flightcontrol: exceeded retry timeout"; exit 1
fi ;; esac"""
    (tmp_path / "fail/once").mkdir(parents=True)
    wrap_docker(idle, script)
    write_files(idle.root, {"hooks/extensions/new.ts": extension(tool(f"new_{os.urandom(4).hex()}"))})
    said = idle.pibox("build").stderr
    assert said.count("BuildKit gave up") == 1 and "Installing hooks" in said
    idle.pibox("build", "--locked")


def test_changing_one_package_reinstalls_only_that_one(idle):
    unchanged = idle.pibox("build")
    assert (unchanged.stdout, unchanged.stderr) == (f"{idle.image} is up to date.\n", "")
    write_files(idle.root, {"hooks/extensions/new.ts": extension(tool(f"new_{os.urandom(4).hex()}"))})
    assert "out of date for hooks" in idle.pibox("build", "--locked", status=1).stderr
    assert re.findall(r"Installing (.*)", idle.pibox("build").stderr) == ["hooks"]
    idle.pibox("build", "--locked")


def test_a_failure_leaves_the_image_the_lock_and_the_box(box, tmp_path):
    before = box.json("status"), box.lock.read_bytes()
    (tmp_path / "npmrc").write_text(f"registry=http://127.0.0.1:{free_port()}/\n")
    faults = [
        ("unknown-package", KIT + declare("gone", source="npm:pi-aliases@99.0.0"), {}),
        (
            "registry-unreachable",
            KIT + declare("far", source="npm:far"),
            {"NPM_CONFIG_USERCONFIG": str(tmp_path / "npmrc")},
        ),
        ("vendor", KIT + declare("typo", 'path = "nowhere"', source="./hooks"), {}),
        ("build", KIT.replace("run = [", 'run = ["echo the cause; exit 7", '), {}),
        ("base-unreachable", KIT, {"PIBOX_BASE": f"127.0.0.1:{free_port()}/base"}),
    ]
    for code, config, env in faults:
        error = box.configure(config).json("up", status=1, env=env)["error"]
        assert error["code"] == code and "untouched" in error["hint"]
        assert code != "build" or "the cause" in error["message"]
    box.configure(KIT + '[box]\nnetwork = "pibox-test-no-such-network"\n')
    assert "box.network" in box.pibox("up", status=2, env={"PIBOX_TRUST": "1"}).stderr
    box.configure(KIT + '[box]\nmounts = ["./pibox.toml:/usr/share"]\n')  # a file cannot cover a folder
    box.pibox("up", status=1, env={"PIBOX_TRUST": "1"})
    assert (box.configure(KIT).json("status"), box.lock.read_bytes()) == before


def test_ctrl_c_in_a_build(box):
    before = box.json("status"), box.lock.read_bytes()
    box.configure(KIT.replace("run = [", 'run = ["sleep 601", ') + declare("more", source="./hooks"))
    with box.start("up") as up:
        assert any("Running sleep 601" in line for line in up.stderr)
        up.send_signal(signal.SIGINT)
        assert up.wait(60) == 130
        assert up.stderr.read().startswith("pibox: Interrupted.")
    assert (box.configure(KIT).json("status"), box.lock.read_bytes()) == before
    eventually(lambda: os.system("pgrep -fx 'sleep 601' >/dev/null"))


def test_many_packages_apt_and_a_theme(project):
    """More packages than go into one group of layers."""
    names = [f"p{number}" for number in range(41)]
    files = {f"{name}/prompts/{name}.md": "Say it." for name in names}
    theme = "dist/modes/interactive/theme/dark.json"
    config = (
        "".join(map(declare, names)) + '[image]\napt = ["tree"]\n[[checks]]\nname = "apt"\nrun = "tree --version"\n'
    )
    project.configure(config, files).pibox("up")
    dark = project.sh(f"jq '.name = \"night\"' /opt/pi/node_modules/@earendil-works/pi-coding-agent/{theme}")
    project.sh("rm -r /opt/p0/prompts; mkdir /opt/p0/themes; cat >/opt/p0/themes/night.json", root=True, input=dark)
    answer = project.json("verify")
    assert package(answer, "p0")["themes"] == ["night"]
    assert [each["commands"] for each in answer["packages"][1:]] == [[name] for name in names[1:]]


@pytest.mark.parametrize("chosen_by", ["variable", "alias"])
def test_the_build_uses_the_engines_own_builder(idle, tmp_path, chosen_by):
    """The other builder could not even start: its image is in no registry."""
    plugins = docker("info", "--format={{range .ClientInfo.Plugins}}{{println .Path}}{{end}}").split()
    config = {"cliPluginsExtraDirs": list(map(os.path.dirname, plugins))}
    write_files(
        tmp_path, {"config.json": config | ({"aliases": {"builder": "buildx"}} if chosen_by == "alias" else {})}
    )
    idle.env |= {"DOCKER_CONFIG": str(tmp_path)} | ({"BUILDX_BUILDER": "other"} if chosen_by == "variable" else {})
    driver = ["--driver=docker-container", f"--driver-opt=image=127.0.0.1:{free_port()}/buildkit"]
    docker("buildx", "create", "--name=other", "--use", *driver, env=idle.env)
    assert "buildkit" in run("docker", "build", "-", input="FROM scratch", env=idle.env, status=1).stderr
    write_files(idle.root, {"hooks/extensions/new.ts": extension(tool(f"new_{os.urandom(4).hex()}"))})
    assert idle.json("build")["built"]


def test_docker_from_a_snap_cannot_see_this_machines_tmp(projects, kit):
    """Its confinement is imitated: the CLI refuses any file that it is to read from /tmp."""
    project = projects().copy_of(kit).local('[box]\nenv = { A = "1" }\n')
    assert project.root.is_relative_to("/tmp")
    own = re.escape(str(project.home))
    script = f"for word; do [[ $word =~ (^|file=|src=)/tmp/ && ! $word =~ {own}/snap/docker/ ]] && exit 1; done"
    wrap_docker(project, script, "snap/bin")
    write_files(project.root, {"hooks/extensions/new.ts": extension(tool(f"new_{os.urandom(4).hex()}"))})
    assert project.json("build")["built"] and os.listdir(project.home / "snap/docker/common") == []
    assert "has its own /tmp" in project.json("up", status=2)["error"]["message"]
