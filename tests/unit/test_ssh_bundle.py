"""The folder through which a box sees the host's SSH files."""

import os
from pathlib import Path

import pytest

from pibox.core import inputs
from pibox.targets.container import ssh_bundle
from pibox_ssh.host_files import SIZE_LIMIT
from pibox_ssh.sidecar import make_sidecar
from pibox_ssh.spec import Layout
from tests.support.homes import snapshot
from tests.support.project import write_files
from tests.support.sshd import resolve

AGENT = '[ssh]\nkeys = "agent"'


@pytest.fixture(autouse=True)
def system_known_hosts(tmp_path, monkeypatch):
    file = tmp_path / "etc/ssh_known_hosts"
    monkeypatch.setattr(ssh_bundle, "SYSTEM_KNOWN_HOSTS", (str(file),))
    return file


def names(loaded):
    return {Path(name).name for name in snapshot(ssh_bundle.folder_of(loaded))}


def in_box(loaded, tmp_path, alias):
    layout = Layout(
        f"{tmp_path}/box", str(ssh_bundle.folder_of(loaded)), "/none", f"{tmp_path}/run", f"{tmp_path}/system"
    )
    assert make_sidecar(layout) == []
    return resolve(layout.sidecar, alias)


def test_the_bundle_has_no_private_key_and_nothing_by_way_of_the_workspace(load, project):
    files = {
        "config": "Include ~/more\nIdentityFile ~/.ssh/k",
        "k": "-----BEGIN OPENSSH PRIVATE KEY-----",
        "k.pub": "public",
    }
    write_files(
        project.home / ".ssh",
        files | {"known_hosts": "", "notes.txt": "", "../more": "Include ~/.ssh/k", "../secret": ""},
    )
    loaded = load('[ssh]\nkeys = "agent"\ninclude = ["team.conf"]', {"team.conf": "Include ~/secret"})
    ssh_bundle.write_bundle(loaded)
    assert names(loaded) == {"spec.json", "config", "more", "k.pub", "known_hosts"}
    ssh_bundle.write_bundle(load("[ssh]\nhost_access = true"))
    assert list(snapshot(ssh_bundle.folder_of(loaded))) == ["spec.json"]


def test_the_systems_known_hosts_reach_the_box(load, project, system_known_hosts, tmp_path):
    write_files(system_known_hosts.parent, {system_known_hosts.name: "nas ssh-ed25519 AAAA"})
    write_files(project.home, {".ssh/config": "Host own\n GlobalKnownHostsFile /dev/null"})
    ssh_bundle.write_bundle(loaded := load(AGENT))
    assert Path(in_box(loaded, tmp_path, "nas")["globalknownhostsfile"].split()[-1]).read_text().startswith("nas ")
    assert in_box(loaded, tmp_path, "own")["globalknownhostsfile"] == "/dev/null"
    ssh_bundle.write_bundle(load("[ssh]\nhost_access = true"))
    assert names(loaded) == {"spec.json"}


def test_only_the_includes_with_a_token_that_pibox_can_follow_are_copied(load, project, tmp_path):
    write_files(project.home / ".ssh", {"config": "Include h/%n p/%p", "h/a": "Port 1", "h/b": "Port 2", "p/22": ""})
    (note,) = ssh_bundle.write_bundle(loaded := load(AGENT)).notes
    assert "but not %p" in note and names(loaded) == {"spec.json", "config", "a", "b"}


@pytest.mark.parametrize("new", ["h/b/config", "h/empty/config"])
def test_a_new_file_for_a_token_is_noticed(load, project, new):
    write_files(project.home / ".ssh", {"config": "Include h/%n/config", "h/a/config": "", "h/empty/other": ""})
    loaded = load(AGENT)
    with inputs.recording():
        ssh_bundle.write_bundle(loaded)
        recorded = inputs.recorded()
    assert inputs.unchanged(recorded, None)
    write_files(project.home / ".ssh", {new: ""})
    assert not inputs.unchanged(recorded, None)


def test_a_file_over_the_limit_is_left_out_with_a_note(load, project):
    write_files(project.home, {".ssh/known_hosts": ""})
    os.truncate(file := project.home / ".ssh/known_hosts", SIZE_LIMIT)
    assert ssh_bundle.write_bundle(loaded := load(AGENT)).notes == [] and "known_hosts" in names(loaded)
    os.truncate(file, SIZE_LIMIT + 1)
    assert ssh_bundle.write_bundle(loaded).notes == [
        f"ssh: The box does not get {file}: it is over the limit of 16 MiB."
    ]
    assert names(loaded) == {"spec.json"} and ssh_bundle.outdated_files(loaded) == []
    assert ssh_bundle.write_bundle(load('[ssh]\nkeys = "mount"')).notes == [], "the box reads it through the mount"


def test_outdated_files_are_changed_missing_or_surplus(load, project):
    ssh = project.home / ".ssh"
    write_files(ssh, {"config": "Include d/*", "d/changed": "Port 1", "d/surplus": ""})
    loaded = load(AGENT)
    assert ssh_bundle.outdated_files(loaded) == [f"{ssh}/config", f"{ssh}/d/changed", f"{ssh}/d/surplus"]
    assert not ssh_bundle.folder_of(loaded).exists()
    ssh_bundle.write_bundle(loaded)
    assert ssh_bundle.outdated_files(loaded) == []
    before = snapshot(ssh_bundle.folder_of(loaded))
    write_files(ssh, {"d/changed": "Port 2", "d/missing": ""})
    (ssh / "d/surplus").unlink()
    assert ssh_bundle.outdated_files(loaded) == [f"{ssh}/d/changed", f"{ssh}/d/missing", f"{ssh}/d/surplus"]
    assert snapshot(ssh_bundle.folder_of(loaded)) == before


def test_a_file_can_take_the_place_of_a_folder(load, project):
    ssh = project.home / ".ssh"
    write_files(ssh, {"config": "Include d d/*", "d/a": ""})
    ssh_bundle.write_bundle(loaded := load(AGENT))
    (ssh / "d/a").rename(ssh / "a")
    (ssh / "d").rmdir()
    (ssh / "a").rename(ssh / "d")
    ssh_bundle.write_bundle(loaded)
    assert names(loaded) == {"spec.json", "config", "d"}
