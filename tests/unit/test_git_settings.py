"""Which of the user's git settings a box gets. The engine is fake, and git is real."""

import json
import os
import random

import pytest

from pibox.project.config.entries import Git
from pibox.project.lock import git as sources
from pibox_entry import git_files
from pibox_entry.guard.names import copies_of
from tests.support.project import run, write_files
from tests.support.servers import Repository
from tests.support.sshd import make_key

HIDDEN = "\n".join(["", "/.env", *(f"/{each}" for each in copies_of(".env")), ""]).encode()
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOZ4"
SIGNS = "[commit]\ngpgSign\n[gpg]\nformat = ssh\n"


def unpacked(variables):
    """Returns the settings as git reads them, and the files."""
    files = git_files.unpack(variables)
    ask = ["git", "config", "--file=-", "--no-includes", "--list", "-z"]
    listed = run(*ask, input=files.pop("gitconfig").decode(), cwd="/", env={"PATH": os.environ["PATH"]})
    entries = (entry.partition("\n")[::2] for entry in listed.stdout.split("\0")[:-1])
    return {key: value for key, value in entries if key not in ("safe.directory", "include.path")}, files


def created_with(fake):
    return unpacked(dict(each.partition("=")[::2] for each in fake.box["Config"]["Env"]))


@pytest.fixture
def last_update(fake, monkeypatch):
    """Returns a function that gives what a running box was last sent."""
    sent, send = [], fake.machine.run

    def recording(command, **options):
        if command[-1] == "converge.git":
            sent.append(options.get("stdin"))
        return send(command, **options)

    monkeypatch.setattr(fake.machine, "run", recording)
    return lambda: unpacked(json.loads(sent[-1])["arguments"]["variables"])


def test_data_is_copied_and_no_program_or_credential(fake):
    config = """
        [core]\nautocrlf = true\nautocrlf = input\neditor = SECRET\nsshCommand = SECRET\nfsmonitor = SECRET
        [user]\nname = "A \\"B\\" \\\\ # $c\\n[d]"\nuseConfigOnly
        [merge]\nconflictStyle = zdiff3
        [credential]\nhelper = SECRET\n[http]\nextraHeader = SECRET\n[alias]\nx = !SECRET
        [url "https://SECRET@a.test/"]\ninsteadOf = https://a.test/\n[lfs]\nurl = https://SECRET@a.test/
        [diff "x"]\ntextconv = SECRET\n[gpg]\nprogram = SECRET\n[init]\ntemplateDir = SECRET\ndefaultBranch = trunk
        [filter "lfs"]\nclean = SECRET\n[filter "a.\\"b"]\nclean = SECRET
        [filter "both"]\nclean = SECRET\nsmudge = SECRET
    """
    write_files(fake.home, {".gitconfig": config})
    assert fake.json("up")["notes"] == []
    assert created_with(fake) == (
        {
            "user.name": 'A "B" \\ # $c\n[d]',
            "user.useconfigonly": "true",
            "core.autocrlf": "input",
            "merge.conflictstyle": "diff3",
            "init.defaultbranch": "trunk",
            'filter.a."b.required': "true",
            'filter.a."b.smudge': "cat",
            "filter.both.required": "true",
        },
        {},
    )
    assert "SECRET" not in str(fake.machine.commands)


@pytest.mark.parametrize(
    ("files", "env"),
    [
        ({".config/git/ignore": None}, {}),
        ({"xdg/git/ignore": None, ".config/git/ignore": "other"}, {"XDG_CONFIG_HOME": "xdg"}),
        ({"mine": None, ".config/git/ignore": "other", ".gitconfig": "[core]\nexcludesFile = ~/mine"}, {}),
        ({"../project/mine": None, ".gitconfig": "[core]\nexcludesFile = mine"}, {}),
    ],
)
def test_the_ignore_file_that_git_uses_is_copied_before_the_hidden_paths(fake, files, env):
    patterns = b"caf\xe9\r\n${x}\n!.env"
    write_files(fake.home, {name: content or patterns for name, content in files.items()})
    write_files(fake.root, {".env": ""})
    fake.env |= {name: str(fake.home / folder) for name, folder in env.items()}
    fake.local("[box]\nhide = ['.env']").pibox("up")
    ignore = {"core.excludesfile": "/dev/shm/pibox/gitignore"}
    assert created_with(fake) == (ignore, {"gitignore": patterns + HIDDEN})


def test_a_change_reaches_a_busy_box_and_keeps_its_masks_ignored(fake, last_update):
    write_files(fake.root, {".env": ""})
    fake.local("[box]\nhide = ['.env']").pibox("up")
    box = fake.box["Id"]
    fake.engine.work[box] = "pi"
    write_files(fake.home, {".config/git/ignore": ".envrc", ".gitconfig": "[core]\neol = crlf"})
    assert not fake.json("up")["stale"] and fake.box["Id"] == box
    assert last_update()[0]["core.eol"] == "crlf"
    write_files(fake.home, {".config/git/ignore": ".direnv"})
    fake.pibox("up")
    assert last_update()[1] == {"gitignore": b".direnv" + HIDDEN}
    assert fake.local("").json("up")["stale"] and last_update()[1] == {"gitignore": b".direnv" + HIDDEN}


@pytest.mark.parametrize("way", ["repository", "include", "link", "link-to-hidden", "mount"])
def test_the_agent_cannot_choose_a_file_to_be_copied(fake, way):
    names_it = "[core]\nexcludesFile = ~/secret\n"
    run("git", "init", "--quiet", fake.root)
    write_files(fake.home, {"secret": "SECRET", "shared/keep": ""})
    write_files(fake.root, {".env": "SECRET", ".git/config": names_it if way == "repository" else "", "more": names_it})
    if way == "include":
        write_files(fake.home, {".gitconfig": f'[includeIf "gitdir:{fake.root}/"]\npath = {fake.root}/more'})
    elif way != "repository":
        planted = fake.home / "shared/ignore" if way == "mount" else fake.root / "ignore"
        planted.symlink_to(fake.root / ".env" if way == "link-to-hidden" else fake.home / "secret")
        (fake.home / ".config/git").mkdir(parents=True)
        (fake.home / ".config/git/ignore").symlink_to(planted)
    notes = fake.local("[box]\nhide = ['.env']\nmounts = ['~/shared:/shared']").json("up")["notes"]
    assert created_with(fake)[1]["gitignore"] == HIDDEN
    assert any("goes without your core.excludesfile" in note for note in notes) == (way != "repository")


def test_an_include_for_this_repository_counts_and_a_broken_repository_loses_no_setting(fake):
    run("git", "init", "--quiet", fake.root)
    config = f'[user]\nemail = home@a.test\n[includeIf "gitdir:{fake.root}/"]\npath = work'
    write_files(fake.home, {".gitconfig": config, "work": "[user]\nemail = work@a.test"})
    fake.pibox("up")
    assert created_with(fake)[0] == {"user.email": "work@a.test"}
    write_files(fake.root, {".git/config": "[damaged"})
    fake.pibox("recreate")
    assert created_with(fake)[0] == {"user.email": "home@a.test"}


@pytest.mark.parametrize(
    ("config", "said"),
    [("[damaged", "git could not list them"), ("[core]\nhooksPath = ~/hooks", "hooks in ~/hooks do not run")],
)
def test_up_says_what_the_box_does_not_get(fake, config, said):
    write_files(fake.home, {".gitconfig": config})
    assert said in fake.json("up")["notes"][0] and created_with(fake) == ({}, {})


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({".config/git/ignore": "a\n" * 2**20}, "1 MiB"),
        ({".config/git/attributes": random.Random(1).randbytes(2**16).hex()}, "48 KiB"),
        ({".gitconfig": "[user]\nname = " + "a" * 2**14}, "8 KiB"),
    ],
    ids=["file", "packed", "settings"],
)
def test_too_much_is_refused(fake, files, limit):
    write_files(fake.home, files)
    assert limit in fake.json("up", status=2)["error"]["message"] and fake.box is None


def test_a_long_ignore_file_fits(fake):
    patterns = "".join(f"some/generated-folder-{number}/\n" for number in range(10_000))
    write_files(fake.home, {".config/git/ignore": patterns})
    fake.pibox("up")
    assert created_with(fake)[1]["gitignore"].decode() == patterns


def signing(fake, config, keys="agent"):
    write_files(fake.home, {".gitconfig": config})
    fake.local(f"[ssh]\nkeys = '{keys}'").pibox("up", status=None)  # there is no agent here
    return created_with(fake)[0]


@pytest.mark.parametrize("named", ["~/keys/id", "~/keys/id.pub", f"key::{KEY} me@laptop", KEY])
def test_the_box_gets_the_public_key_alone(fake, named):
    write_files(fake.home, {"keys/id.pub": f"{KEY} me@laptop\n"})
    os.mkfifo(fake.home / "keys/id")  # nothing can be read from it
    settings = signing(fake, f"{SIGNS}[user]\nsigningKey = {named}")
    assert settings == {"commit.gpgsign": "true", "gpg.format": "ssh", "user.signingkey": "/dev/shm/pibox/gitkey.pub"}
    assert created_with(fake)[1] == {"gitkey.pub": f"{KEY}\n".encode()}


@pytest.mark.parametrize(
    ("config", "keys", "reason"),
    [
        (f"{SIGNS}[user]\nsigningKey = {KEY}", "none", 'set ssh.keys to "agent"'),
        ("[commit]\ngpgSign = true\n[user]\nsigningKey = 0A46826A", "agent", "gpg.format is not ssh"),
        (SIGNS, "agent", "has no user.signingKey"),
        (f"{SIGNS}[user]\nsigningKey = ~/id", "agent", "never reads a private key"),
        ("[commit]\ngpgSign = false", "none", ""),
    ],
)
def test_a_box_that_cannot_sign_is_given_the_reason(fake, config, keys, reason):
    make_key(fake.home / "id")
    (fake.home / "id.pub").unlink()
    settings = signing(fake, config, keys)
    assert list(settings) == (["pibox.unsigned"] if reason else []) and reason in settings.get("pibox.unsigned", "")


def test_a_new_hook_makes_up_look_again_and_replaces_no_box(fake):
    run("git", "init", "--quiet", fake.root)
    fake.pibox("up")
    box = fake.box["Id"]
    assert "gitlfs" in created_with(fake)[1]
    write_files(fake.root, {".git/hooks/pre-push": 'git lfs pre-push "$@"'})
    (fake.root / ".git/hooks/pre-push").chmod(0o755)
    fake.pibox("up")
    assert fake.box["Id"] == box and "def broken_hooks" in str(fake.machine.commands)
    fake.pibox("recreate")
    assert "gitlfs" not in created_with(fake)[1]


def test_a_package_source_may_use_sha256(project, tmp_path):
    remote = Repository(tmp_path / "remote")
    for object_format, length in (("sha256", 64), ("sha1", 40)):
        run("rm", "-r", remote.folder / ".git")
        remote.git("init", f"--object-format={object_format}")
        commit = remote.commit({"a": object_format})
        assert sources.resolve(Git(remote.url, None), with_logins=False) == commit and len(commit) == length
        run("rm", "-r", project.home / ".cache/pibox/git")  # as on a teammate's machine, which has only the lock
        with sources.archive(Git(remote.url, None), commit, with_logins=False) as archive:
            archive.seek(0)
            assert object_format.encode() in archive.read()
