"""The seal's rules as pure functions, its lines in models.json, and what it needs approved."""

import ipaddress
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pibox.core.errors import BadInput
from pibox.project.config.destinations import parse_destination
from pibox.targets.container.network.rules import allowed, forbidden
from pibox_entry.models import converge_models
from pibox_entry.places import Places
from tests.support.packages import declare, simple
from tests.support.project import write_files

OURS = {"anthropic": {"baseUrl": "http://127.0.0.1:1/anthropic"}}


def is_closed(address, *entries):
    return any(ipaddress.ip_address(address) in each for each in forbidden(map(parse_destination, entries)))


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1", "0.0.0.0", "10.1.2.3", "172.31.0.1", "192.168.0.1", "169.254.7.7", "::1", "fe80::1", "fd00::1"],
)
def test_an_inner_address_is_closed_unless_it_is_named(address):
    entry, neighbour = f"[{address}]:1" if ":" in address else address, ipaddress.ip_address(address) + 1
    assert is_closed(address, "example.com") and not is_closed(address, "example.com", entry)
    assert is_closed(neighbour, entry) or address == "::1"


@given(st.ip_addresses(network="10.0.0.0/24"), st.ip_addresses(network="10.0.0.0/24"))
def test_naming_an_address_opens_that_one_alone(named, other):
    assert is_closed(other, str(named)) == (other != named)


def test_a_public_address_is_open():
    assert not any(map(is_closed, ["9.255.255.255", "11.0.0.0", "172.32.0.0", "203.0.113.1", "2001:db8::1"]))


@pytest.mark.parametrize(
    ("entry", "host", "port", "taken"),
    [
        ("GitHub.com.", "github.com", 443, True),
        ("github.com", "api.github.com", 443, False),
        ("github.com", "github.com", 22, False),
        (".example.com:8443", "example.com", 8443, True),
        (".example.com:8443", "a.b.example.com", 8443, True),
        (".example.com:8443", "badexample.com", 8443, False),
        (".example.com:8443", "example.com", 443, False),
    ],
)
def test_what_an_entry_takes(entry, host, port, taken):
    assert parse_destination(entry).takes(host, port) is taken


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('allow = ["https://github.com"]', "Leave out the scheme"),
        ('allow = ["*.example.com"]', '".example.com"'),
        ('allow = ["a.com\\nhttp_access allow all"]', "must be a host"),
        ('allow = ["10.1"]', "not a complete one"),
        ('allow = ["@gitlub"]', "@github"),
        ("alow = []", "Did you mean seal.allow?"),
        ("providers.mine = {}", "needs a url"),
        ('providers.openai.url = "https://me:key@example.com"', "no login"),
        ('providers.openai.url = "https://example.com/v1;x"', "must be an address"),
        ('providers.openai.keyenv = "A"', "key_env"),
    ],
)
def test_a_bad_seal_is_named(load, text, words):
    with pytest.raises(BadInput) as refused:
        load(f"[seal]\n{text}\n")
    assert words in refused.value.message


def test_a_registrys_group_is_what_the_users_own_config_names(load, project):
    write_files(project.home, {".npmrc": "@corp:registry=https://me:pw@npm.corp.test:8443/x\n"})
    sealed = load('[seal]\nallow = ["@npm", "@openrouter"]\n', {".npmrc": "registry=https://agent.test\n"})
    found = allowed(sealed, lambda: "https://default.test/")
    assert list(map(str, found)) == ["default.test", "npm.corp.test:8443", "openrouter.ai"]


@pytest.mark.parametrize(
    "own", [None, "", "{}", '\ufeff{"providers": {"anthropic": {"baseUrl": "https://mine", "x": 1.0}}} // c\r\n']
)
def test_models_json_comes_back_as_it_was(tmp_path, own):
    places, file = Places(str(tmp_path), str(tmp_path)), tmp_path / "models.json"
    write_files(tmp_path, {} if own is None else {"models.json": own})
    assert converge_models(places, OURS, dry_run=True) == converge_models(places, OURS)
    assert json.loads(file.read_bytes())["providers"]["anthropic"]["baseUrl"] == OURS["anthropic"]["baseUrl"]
    assert converge_models(places, OURS).changes == []
    converge_models(places, {"other": {"baseUrl": "x"}})
    converge_models(places, {})
    assert (file.read_bytes().decode() if file.exists() else None) == own


def test_an_edit_under_the_seal_survives_it(tmp_path):
    places, file = Places(str(tmp_path), str(tmp_path)), tmp_path / "models.json"
    write_files(tmp_path, {"models.json": {"providers": {"anthropic": {"baseUrl": "https://mine"}}}})
    converge_models(places, OURS)
    write_files(tmp_path, {"models.json": {"providers": {**OURS, "new": {"baseUrl": "n"}}}})
    converge_models(places, {})
    assert json.loads(file.read_text())["providers"] == {
        "anthropic": {"baseUrl": "https://mine"},
        "new": {"baseUrl": "n"},
    }
    file.write_text("{\n oops")
    assert "line 2" in converge_models(places, OURS).problems[0] and file.read_text() == "{\n oops"


@pytest.mark.parametrize("confining", ["[seal]\n", '[box]\nhide = [".env"]\n'])
def test_in_a_confined_workspace_all_that_a_build_runs_needs_approval(project, confining):
    def refused(**options):
        return project.json("build", status=2, **options)["error"]

    config, files = declare("a") + confining, simple("a", "")
    project.with_pi_locked().configure(config, files).pibox("trust")
    project.json("build", status=3)
    lock = project.lock.read_text()
    for change in (
        {"a/index.ts": "other"},
        {"pibox.toml": '[image]\nrun = ["curl"]\n' + config},
        {"pibox.toml": declare("a")},
        {"pibox.lock": lock.replace("sha512-", "sha512-x", 1)},
    ):
        write_files(project.root, change)
        assert refused()["code"] == "not-approved"
        project.with_pi_locked().configure(config, files)
    write_files(project.root, {"sub/pibox.toml": ""})
    assert "a workspace of its own inside" in refused(cwd=project.root / "sub")["message"]
    for command in ("setup", "verify"):
        assert "needs a container" in project.json(command, "--native", status=2)["error"]["message"]


@pytest.mark.parametrize("use", [declare("a"), '[files]\n"x" = "a/link"\n', '[files]\n"x" = "a"\n'])
def test_a_build_cannot_read_a_hidden_path(project, use):
    project.configure(f'{use}[box]\nhide = ["a/secret"]\n', {"a/secret": "hunter2"})
    (project.root / "a/link").symlink_to("secret")
    assert "would put the hidden" in project.json("build", status=2)["error"]["message"]
