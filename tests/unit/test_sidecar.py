"""The sidecar, judged by the real `ssh -G`."""

import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pibox_ssh.sidecar import make_sidecar
from pibox_ssh.spec import Layout, Spec
from tests.support.project import run, write_files
from tests.support.sshd import USER, resolve


class Side:
    """A host folder and a box's folders, with the first as if mounted."""

    def __init__(self, folder):
        self.dir = folder / "host/.ssh"
        self.layout = Layout(
            f"{folder}/box home", f"{folder}/bundle", str(self.dir), f"{folder}/run", f"{folder}/system"
        )

    def make(self, files, **more):
        write_files(self.dir, files)
        spec = Spec(keys="mount", dir=str(self.dir), home=str(self.dir.parent), user=USER)._replace(**more)
        write_files(Path(self.layout.bundle), {"spec.json": json.dumps(spec._asdict())})
        return make_sidecar(self.layout)

    def __getitem__(self, alias):
        return resolve(self.layout.sidecar, alias)


@pytest.fixture
def side(tmp_path):
    return Side(tmp_path)


NAMES = ["a", "b", "a.lan", "web1"]
PATTERNS = st.lists(st.sampled_from([*NAMES, "*", "*.lan", "web?", "!a", "!web1"]), min_size=1, max_size=3)
HEADERS = st.one_of(
    PATTERNS.map(lambda words: "Host " + " ".join(words)),
    st.builds("Match {} {}".format, st.sampled_from(["host", "originalhost", "!host"]), PATTERNS.map(",".join)),
    st.sampled_from(
        ["Match all", "Match user bob", f"Match localuser {USER}", "Match !localuser x host a", "Match final"]
    ),
)
OPTIONS = st.sampled_from(
    [
        *("HostName 192.0.2.1", "hostname=%h.example.com", "HostName b", "User bob", 'USER = "carol"', "Port 2200"),
        *("\tport\t2201 # a comment", "ProxyJump b", "ProxyJump=me@j1,j2:2", "ProxyJump none", "# Port 1", ""),
        *("IdentityFile ~/.ssh/gone", "ControlPath ~/.ssh/%C", "IdentityAgent /gone", "Include DIR/missing"),
    ]
)


def lines(*includes):
    return st.lists(
        st.one_of(HEADERS, OPTIONS, OPTIONS, st.sampled_from([f"Include DIR/{x}" for x in includes])), max_size=8
    )


@settings(max_examples=60)
@given(lines("d/*", "leaf"), lines("leaf"), lines("nothing"), st.sampled_from(["\n", "\r\n"]))
def test_the_sidecar_leads_where_the_original_does(config, middle, leaf, newline):
    with tempfile.TemporaryDirectory() as folder:
        side = Side(Path(folder))
        texts = {"config": config, "d/middle": middle, "leaf": leaf}
        side.make({name: newline.join(text).replace("DIR", str(side.dir)) for name, text in texts.items()})
        for alias in NAMES:
            original = run("ssh", "-G", "-T", "-F", side.dir / "config", alias, status=None)
            if original.returncode == 0:  # else it jumps through itself
                original, copy = resolve(side.dir / "config", alias), side[alias]
                assert all(original.get(key) == copy.get(key) for key in ("hostname", "user", "port", "proxyjump"))


def test_what_ssh_rejects_is_dropped_by_file_and_line_and_the_rest_works(side):
    config = [
        "Host a",
        "Port none",
        "User bob",
        "Match nonsense x",
        "Port 7",
        'User "unclosed',
        "Include more",
        "Host b",
    ]
    notes = side.make(
        {"config": "\n".join([*config, "Include more"]), "more": "Ciphers rot13\nUseKeychain yes\nPort 8"}
    )
    assert {note.split(": ")[1] for note in notes} == {
        f"{side.dir}/{place}" for place in ("config:2", "config:4", "config:6", "more:1", "more:2")
    }
    assert (side["a"]["user"], side["a"]["port"], side["b"]["port"], side["c"]["port"]) == ("bob", "22", "8", "22")


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"config": "Include config"}, "includes itself"),
        ({"config": "Host a".encode("utf-16")}, "not UTF-8"),
        (
            {"config": "Include 1"} | {str(n): f"Include {n + 1}" for n in range(1, 17)} | {"17": ""},
            "limit of 16 levels",
        ),
        ({"config": "Include 1"} | {str(n): f"Include {n + 1}\n" * 9 for n in range(1, 15)}, "100,000 lines"),
        ({"config": "a\n" * 500_001}, "500,000 lines in one file"),
        ({"config": "Include 1\n" * 70, "1": "#" * 2**20}, "64 MiB"),
    ],
)
def test_a_broken_config_still_gives_a_sidecar(side, files, words):
    assert any(words in note for note in side.make(files))
    assert side["a"]["controlmaster"] == "auto"


@pytest.mark.parametrize("keyword", ['"Include"', 'Inc"lude"', "=Include", '""Include'])
def test_a_keyword_is_read_as_ssh_reads_it(side, keyword):
    assert side.make({"config": f"{keyword} {side.dir}/more", "more": "Port 7"}) == []
    assert side["a"]["port"] == resolve(side.dir / "config", "a")["port"] == "7"


def test_only_spaces_and_tabs_separate_words(side):
    assert side.make({"config": "Include my\xa0hosts", "my\xa0hosts": "Port 7"}) == []
    assert side["a"]["port"] == "7"


def test_backslashes_after_an_unclosed_quote_are_read_without_backtracking(side):
    (note,) = side.make({"config": 'Host "' + "\\" * 200})
    assert "invalid quotes" in note


@pytest.mark.parametrize("test", ["user=me", "user me", "!host user localuser=me"])
def test_match_sees_the_hosts_user(side, test):
    assert side.make({"config": f"Match {test}\n Port 7"}, user="me") == []
    assert resolve(side.layout.sidecar, "developer@a")["port"] == "7"


def test_sixteen_levels_are_allowed(side):
    assert (
        side.make({"config": "Include 1"} | {str(n): f"Include {n + 1}" for n in range(1, 16)} | {"16": "Port 16"})
        == []
    )
    assert side["a"]["port"] == "16"


def test_a_user_from_the_final_pass_wins_over_the_default(side):
    side.make({"config": "Match final host a\n User late"}, user="me")
    assert (side["a"]["user"], side["b"]["user"]) == ("late", "me")


def test_a_config_in_the_box_that_includes_the_sidecar_is_honoured(side):
    write_files(Path(side.layout.home), {".ssh/config": f'Include "{side.layout.sidecar}"\nHost a\n Port 3'})
    assert side.make({}) == side.make({}) == [] and side["a"]["port"] == "3"


def test_a_key_that_is_a_link_out_of_the_mounted_folder_is_reported(side):
    write_files(side.dir, {"id_ed25519.pub": ""})
    (side.dir / "id_ed25519").symlink_to("/not/mounted")
    assert "only the public half" in side.make({})[0]


@pytest.mark.parametrize("start", ["Match exec", 'Match "exec"', '"Match" EXEC'])
def test_a_start_runs_no_match_exec(side, tmp_path, start):
    assert side.make({"config": f'{start} "touch {tmp_path}/ran"\n  Port 5'}) == []
    assert not (tmp_path / "ran").exists() and side["a"]["port"] == "5"


def test_keys_certificates_and_known_hosts(side):
    config = "Host a\n IdentityFile ~/.ssh/%h.key\n CertificateFile %d/.ssh/cert\n UserKnownHostsFile ~/.ssh/other\n"
    side.make({"config": config, "a.key": "key", "cert": "", "other": "", "id_rsa": "default"}, user="me")
    mirror = f"{side.layout.runtime}/host{side.dir}"
    assert (side["a"]["identityfile"], side["a"]["certificatefile"]) == (f"{mirror}/%h.key", f"{mirror}/cert")
    assert side["a"]["userknownhostsfile"] == f"{side.layout.known_hosts} {mirror}/other"
    assert Path(mirror, "a.key").stat().st_mode & 0o777 == 0o600
    assert (
        side["b"]["identityfile"].startswith(f"{mirror}/id_rsa {side.layout.home}/.ssh/") and side["b"]["user"] == "me"
    )
    side.make({"config": ""})
    assert not Path(mirror, "a.key").exists()


def test_the_users_wildcard_does_not_reach_the_way_back(side):
    side.make({"config": "Host *\n ProxyJump far\n RemoteCommand x\n Port 9"}, host_address="192.0.2.1", host_user="me")
    assert [side["mac"].get(key) for key in ("port", "user", "proxyjump", "remotecommand")] == ["22", "me", None, None]
    assert side["other"]["proxyjump"] == "far"
