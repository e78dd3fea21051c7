"""What can be said of hosts and native installs before any login or download."""

import json
import shlex
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pibox.core.errors import BadInput, StepFailed
from pibox.project import trust
from pibox.project.lock.file import OwnLock, write_lock
from pibox.project.lock.pair import LockPair
from pibox.project.pinning import Pinning
from pibox.system.machine import HERE
from pibox.system.machine.ssh_exec import for_any_shell
from pibox.system.machine.uploads import Uploads
from tests.support.locks import read_lock
from tests.support.packages import declare, simple
from tests.support.project import write_files

HOSTS = '[hosts.nas]\nnative = true\n[hosts.builder]\nssh = "ssh://ann@127.0.0.1:1"\n'


def no_terminal(_):
    return None


@settings(max_examples=40)
@given(st.lists(st.text(st.characters(exclude_characters="\0", codec="utf-8")), min_size=1, max_size=4))
def test_any_words_reach_a_host_as_they_are(words):
    line = for_any_shell(shlex.join(["printf", "%s\\0", *words]))
    inside_quotes = line.partition("'")[2].removesuffix("'")
    assert not any(special in inside_quotes for special in ("'", "!", "\n", "\\\\")), "fish or csh would read these"
    assert subprocess.run(["sh", "-c", line], capture_output=True).stdout.decode().split("\0")[:-1] == words


@pytest.mark.parametrize(
    ("config", "words", "named"),
    [
        (HOSTS, "status --host nsa", "Did you mean nas?"),
        ("", "status --host all", "no [hosts.NAME]"),
        (HOSTS, "status --host nas --native", "--native means this machine"),
        (HOSTS, "backup --host nas", "native host"),
        (HOSTS, "backup --host all --to one.tar", "cannot share one file"),
        (HOSTS, "setup --sudo", "--sudo is for a host"),
        (HOSTS, "status --host all --jobs 0", "--jobs"),
        (HOSTS, "uninstall --all --host nas", "--all and --host"),
        ("[hosts.all]\n", "status", "hosts.all"),
        ('[hosts.a]\nssh = "-oProxyCommand=x"', "status --host a", "hosts.a.ssh must be"),
        ('[hosts.a]\nworkspace = "src"', "status --host a", "starts with / or ~/"),
        ('[hosts.a]\nssh_config = "./pibox.toml"', "status --host a", "inside the workspace"),
        ('[hosts.a]\nssh_config = "~/none"', "status --host a", "not a file"),
        ('[seal]\nallow = ["example.com"]', "setup --native", "seal"),
        ('[box]\nhide = [".env"]', "setup --native", "hide"),
    ],
)
def test_refusals(project, config, words, named):
    assert named in project.configure(config).pibox(*words.split(), status=2, env={"PIBOX_TRUST": "1"}).stderr
    assert not (project.home / ".local/share").exists()


def test_no_host_is_logged_in_to_without_approval(project):
    project.configure(HOSTS)
    assert "+ hosts.nas" in project.pibox("status", "--host", "builder", status=2).stderr
    assert "pibox trust" in project.pibox("exec", "--host=builder", "true", status=125).stderr


@pytest.mark.parametrize(
    "change",
    [
        {"x/index.ts": "planted"},
        {"a.md": "planted"},
        '[[checks]]\nname = "a"\nrun = "planted"',
        '[settings]\nshellPath = "planted"',
        '[box.env]\nNODE_OPTIONS = "--require planted"',
        declare("y", source="npm:planted"),
    ],
)
def test_natively_all_that_runs_needs_approval(load, change):
    config, files = '[files]\n".profile" = "a.md"\n' + declare("x"), {**simple("x", ""), "a.md": ""}
    with pytest.raises(BadInput, match="With no container"):
        trust.require_approval(load(config, files), no_terminal, native=True)
    trust.approve(load(config))
    trust.require_approval(load(config), no_terminal, native=True)
    changed = load(config, change) if isinstance(change, dict) else load(config + change)
    trust.require_approval(changed, no_terminal)
    with pytest.raises(BadInput, match="\n  \\+ "):
        trust.require_approval(changed, no_terminal, native=True)


def test_a_yes_for_a_box_is_none_for_a_native_install(load):
    loaded = load('[box]\npass_env = ["KEY"]')
    trust.require_approval(loaded, lambda _: True)
    with pytest.raises(BadInput):
        trust.require_approval(loaded, no_terminal, native=True)


def test_only_pins_that_pibox_moved_stay_approved(load, project):
    old = read_lock(project.with_pi_locked().lock)
    moved, planted = (old.model_copy(update={"pi": old.pi.model_copy(update={"version": v})}) for v in "23")

    def move_to(lock):
        loaded = load("")
        Pinning(loaded, LockPair(loaded), lock, None, False, OwnLock(), {}).save()

    trust.approve(load(""))
    move_to(moved)
    trust.require_approval(load(""), no_terminal, native=True)
    write_lock(project.lock, planted)
    move_to(old)
    with pytest.raises(BadInput, match=r"pi in pibox\.lock"):
        trust.require_approval(load(""), no_terminal, native=True)


def test_approvals_from_before_native_installs_still_hold(load):
    loaded = load('[box]\npass_env = ["KEY"]')
    loaded.workspace.approvals_file.parent.mkdir(parents=True)
    loaded.workspace.approvals_file.write_text(json.dumps({"format": 1, "grants": {"box.pass_env": ["KEY"]}}))
    assert trust.changes(loaded) == []


def test_an_upload_that_is_cut_short_leaves_nothing(tmp_path, monkeypatch):
    uploads, whole = Uploads(HERE, str(tmp_path)), HERE.run
    for length in (700, 1536):  # inside a file, and just after one

        def cut(command, *, stdin, length=length, **options):
            return whole(command, stdin=stdin if isinstance(stdin, bytes) else stdin.read(length), **options)

        monkeypatch.setattr(HERE, "run", cut)
        with pytest.raises(StepFailed):
            uploads.send([b"a" * 1000, b"b" * 1000])
        assert list((tmp_path / "pibox/uploads").iterdir()) == []


def test_an_install_from_a_newer_pibox_is_left_alone(project):
    write_files(project.home, {".local/share/pibox/native/install.json": {"format": 2}})
    assert "newer pibox" in project.pibox("uninstall", "--native", status=1).stderr
    assert (project.home / ".local/share/pibox/native/install.json").exists()
