"""ssh-mux on a config of the test's own."""

import shutil
import tempfile
from pathlib import Path

import pytest

from pibox.features.ssh import mux
from pibox_ssh import authorize
from tests.support.project import run, write_files
from tests.support.sshd import Sshd, make_key, resolve


@pytest.fixture
def short_folder():
    """pytest's own are too long for a socket."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


def test_the_block_is_added_last_and_removed_exactly(project, short_folder):
    file, real = short_folder / "config", project.home / "dotfiles/config"
    original = b"Host a\r\n  ControlPersist 5m\r\nHost b\r\n  Port 2\r\n"
    write_files(project.home, {"dotfiles/config": original})
    file.symlink_to(real)
    assert (
        "+  ControlMaster auto"
        in project.pibox("ssh-mux", "--add", "--dry-run", "--file", file, cwd=project.home).stdout
    )
    assert real.read_bytes() == original and list(short_folder.iterdir()) == [file]

    assert Path(project.json("ssh-mux", "--add", "--file", file)["backup"]).read_bytes() == original
    assert not project.json("ssh-mux", "--add", "--file", file)["changed"] and file.is_symlink()
    assert [resolve(file, alias)["controlpersist"] for alias in "ab"] == ["300", "14400"]
    project.pibox("ssh-mux", "--remove", "--file", file)
    assert real.read_bytes() == original


def test_what_the_user_wrote_below_the_block_keeps_its_meaning(short_folder):
    file = short_folder / "config"
    file.write_text("Host a\n  Port 2")
    mux.edit(file, "4h", dry_run=False)
    file.write_text(file.read_text() + "  User everyone\n")
    mux.edit(file, None, dry_run=False)
    assert (resolve(file, "b")["user"], resolve(file, "a")["port"]) == ("everyone", "2")


def test_a_config_that_ssh_rejects_is_untouched(project):
    write_files(project.home, {".ssh/config": "Nonsense yes\n"})
    assert ".ssh/config: line 1" in project.pibox("ssh-mux", "--add", status=1).stderr
    assert [(file.name, file.read_text()) for file in (project.home / ".ssh").iterdir()] == [
        ("config", "Nonsense yes\n")
    ]


@pytest.mark.parametrize("home_length", [20, 60])
def test_two_commands_are_one_login_and_the_master_can_be_stopped(project, tmp_path, short_folder, home_length):
    file = Path(f"{short_folder}/".ljust(home_length, "h")) / ".ssh/config"
    file.parent.mkdir(parents=True)
    with Sshd(tmp_path / "sshd") as server:
        shutil.copy(server.client_config(), file)
        project.pibox("ssh-mux", "--add", "--persist", "1m", "--file", file)
        for _ in range(2):
            run("ssh", "-F", file, "server", "true")
        assert server.logins == 1
        assert "server" in [master["name"] for master in project.json("ssh-mux", "--file", file)["masters"]]
        project.pibox("ssh-mux", "--stop", "server", "--file", file)
        project.pibox("ssh-mux", "--stop", "server", "--file", file, status=2)


def test_only_a_bare_key_from_the_box_is_taken(tmp_path):
    public = make_key(tmp_path / "key").strip()
    assert authorize.checked_key(public) == " ".join(public.split()[:2])
    for text in (f'command="id" {public}', f"{public}\n{public}", "ssh-ed25519 AAAA", ""):
        with pytest.raises(ValueError, match="one ed25519"):
            authorize.checked_key(text)
