"""The container that `up` asks the engine for."""

import pytest

from tests.support.packages import AWKWARD
from tests.support.project import run, write_files


def mounts_of(container):
    return {each["Destination"]: each for each in container["Mounts"]}


def test_the_default_box_has_the_workspace_and_its_home_and_nothing_else(fake):
    fake.pibox("up")
    mounts = mounts_of(fake.box)
    writable = {"/home/developer": True, str(fake.root): True, "/run/pibox/guard": False, "/run/pibox/relay": False}
    assert {path: each["RW"] for path, each in mounts.items()} == writable
    assert (mounts["/home/developer"]["Name"], mounts[str(fake.root)]["Source"]) == (fake.volume, str(fake.root))
    assert fake.box["Config"]["WorkingDir"] == str(fake.root)
    assert {"PIBOX_UID=1000", "PIBOX_GID=1000"} <= set(fake.box["Config"]["Env"])
    assert fake.engine.volumes[fake.volume]["Labels"] == {"dev.pibox.workspace": str(fake.root)}


@pytest.mark.parametrize(("uid", "for_sshd"), [(1000, []), (0, ["SYS_CHROOT", "AUDIT_WRITE"])])
def test_the_box_has_only_the_capabilities_that_its_start_needs(fake, uid, for_sshd):
    fake.machine.ids = (uid, uid)
    fake.pibox("up")
    host = fake.box["HostConfig"]
    assert (host["CapDrop"], host["SecurityOpt"]) == (["ALL"], ["no-new-privileges"])
    assert host["CapAdd"] == ["CHOWN", "DAC_OVERRIDE", "SETGID", "SETUID", *for_sshd]


def test_limits_and_the_network_reach_the_engine(fake):
    fake.local('[box]\nmemory = "2g"\ncpus = 1.5\nnetwork = "none"\ngpus = "device=0,1"').pibox("up")
    options = fake.box["HostConfig"]["Options"]
    given = {name: options[name] for name in ("memory", "cpus", "network", "gpus")}
    assert given == {"memory": ["2g"], "cpus": ["1.5"], "network": ["none"], "gpus": ['"device=0,1"']}


def test_a_variable_keeps_its_text_and_no_passed_value_reaches_the_engine(fake):
    write_files(fake.root, {"keys.env": "FILED=filed-secret\n"})
    fake.local(f"[box]\npass_env = ['PASSED']\nenv_file = 'keys.env'\nenv.A = '''{AWKWARD}'''\nenv.B = \"1\\n2\"")
    fake.pibox("up", env={"PASSED": "passed-secret"})
    assert {f"A={AWKWARD}", "B=1\n2"} <= set(fake.box["Config"]["Env"])
    assert "-secret" not in str([fake.box, fake.machine.commands])


def test_a_mount_keeps_commas_quotes_and_its_mode(fake):
    (folder := fake.home / 'a, "b"').mkdir()
    fake.local("[box]\nmounts = ['~/a, \"b\":/data:ro', 'cache:/cache']").pibox("up")
    mounts = mounts_of(fake.box)
    assert (mounts["/data"]["Source"], mounts["/data"]["RW"]) == (str(folder), False)
    assert (mounts["/cache"]["Name"], mounts["/cache"]["RW"]) == ("cache", True)


def test_hooks_are_read_only_and_hidden_paths_are_masked(fake):
    run("git", "init", "--quiet", fake.root)
    write_files(fake.root, {"config/.env": "KEY=1", "keys/id": "1"})
    fake.local('[box]\nhide = ["config/.env", "keys"]\nprivate = ["node_modules"]').pibox("up")
    mounts = mounts_of(fake.box)
    assert not mounts[f"{fake.root}/.git/hooks"]["RW"]
    for path, empty in {"config/.env": "/empty/file", "keys": "/empty/folder"}.items():
        mask = mounts[f"{fake.root}/{path}"]
        assert mask["Source"].endswith(empty) and not mask["RW"]
    assert f"{fake.root}/config" in mounts  # so that the box cannot rename the folder
    private = fake.engine.volumes[mounts[f"{fake.root}/node_modules"]["Name"]]
    assert private["Labels"] == {"dev.pibox.private": str(fake.root)}


def test_ports_get_relays_and_the_box_publishes_nothing(fake):
    fake.local("[box]\nports = [3000]").pibox("up")
    networks = {each["Name"][1:]: each["HostConfig"]["NetworkMode"] for each in fake.engine.containers}
    assert networks == {
        fake.container: "bridge",
        fake.guard["Name"][1:]: "none",
        f"{fake.container}-keeper": "none",
        f"{fake.container}-outer": "host",
        f"{fake.container}-inner": f"container:{fake.box['Id']}",
    }
    assert not any("publish" in each["HostConfig"]["Options"] for each in fake.engine.containers)


def test_in_a_virtual_machine_a_port_is_published_on_loopback_from_a_network_of_its_own(fake):
    fake.engine.info["OperatingSystem"] = "OrbStack"
    fake.local("[box]\nports = [3000]").pibox("up")
    outer = fake.engine.container(f"{fake.container}-outer")["HostConfig"]
    assert outer["Options"]["publish"] == ["127.0.0.1:3000:3000"]
    assert list(fake.engine.networks) == [outer["NetworkMode"]]
    fake.pibox("down")
    assert (fake.engine.containers, fake.engine.networks, list(fake.engine.volumes)) == (
        [],
        {},
        [fake.volume, fake.checkpoints],
    )


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ("network = 'gone'", "a Docker network that does not exist"),
        ("mounts = ['./gone:/x']", "does not exist"),
        ("private = ['pibox.toml']", "is a file or a link"),
        ("hide = ['a/b']\nprivate = ['a']", "overlaps the hidden a/b"),
    ],
)
def test_a_box_that_cannot_be_made_is_refused_before_anything_is_created(fake, config, complaint):
    assert complaint in fake.local(f"[box]\n{config}").pibox("up", status=2).stderr
    assert (fake.engine.containers, fake.engine.volumes) == ([], {})
