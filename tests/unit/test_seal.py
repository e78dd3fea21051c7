"""The seal's rules as pure functions, its lines in models.json, and what it needs approved."""

import hashlib
import ipaddress
import json
import socket
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pibox.core.errors import BadInput
from pibox.features.credentials.on_engine import login
from pibox.project import trust
from pibox.project.config.entries import parse_destination
from pibox.project.config.project import load_project
from pibox.project.config.schema import Price
from pibox.project.trust import approvals
from pibox.project.trust.approvals import access_grants
from pibox.project.workspace import find_workspace
from pibox.targets.box import seal
from pibox.targets.container import gateway_files, logins, requirements, rules, spending
from pibox.targets.container.rules import allowed, forbidden
from pibox_entry.converge.defaults import review
from pibox_entry.manifest import MODELS, File, Manifest
from pibox_entry.models import converge_models
from pibox_entry.places import Places
from tests.support.packages import declare, simple
from tests.support.project import run, write_files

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
        ('allow = ["@aws:moon"]', "@aws:REGION"),
        ("providers.azure = {}", "RESOURCE.openai.azure.com"),
        ('providers.cloudflare-ai-gateway.url = "https://example.com"', "cannot be sealed"),
        ("providers.openai.login = true", "openai-codex for ChatGPT"),
        ("providers.openai-codex = {}", "needs login = true"),
        ('providers.anthropic = { login = true, url = "https://example.com" }', "its provider's own address"),
        ('providers.openai.header = "a;b"', "name of an HTTP header"),
        ('providers.openai.header = "Host"', "cannot hold a key"),
        ("providers.openai.prices.m = { input = 1 }", "output is missing"),
        ("providers.openai.prices.m = { input = 1, output = 1, cach_read = 1 }", "prices.m.cache_read?"),
        ("providers.openai.prices.gpt-4.1 = { input = 1, output = 1 }", "needs quotes"),
        ("providers.antropic = {}", "Did you mean anthropic?"),
        ('no_proxy = ["10.0.0.0/8"]', "range of addresses"),
        ('git."github.com/a/b".token_env = "ghp_hunter2"', "not the token itself"),
        ('max_cost = "$20"', "must be a number"),
        ("max_cost = nan", "seal.max_cost"),
        ("max_cost = -1", "seal.max_cost"),
        ('proxy = "http://me:hunter2@proxy.test:1"', "proxy_login_env"),
        ('proxy = "https://proxy.test:1"', "must be an http address"),
        ('git."https://github.com/a/b".token_env = "T"', "without https://"),
        ('git."github.com/a/../b".token_env = "T"', "must be a repository"),
        ('git."github.com/a/b;c".token_env = "T"', "must be a repository"),
        ('git."github.com/a/b".push = true', "token_env is missing"),
    ],
)
def test_a_bad_seal_is_named(load, text, words):
    with pytest.raises(BadInput) as refused:
        load(f"[seal]\n{text}\n")
    assert words in refused.value.message and "hunter2" not in refused.value.message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[seal]\nmax_cost = 0", "only what goes through the gateway"),
        ("[seal]\nopen = true\nallow = ['a.test']", "has no effect"),
        ("[box]\nnetwork = 'host'\n[seal]\nopen = true", "every user of the machine"),
        ("[seal]\nproxy_login_env = 'A'", "needs seal.proxy"),
        ("[box]\nenv.T = 'x'\n[seal.git.'a.test/b']\ntoken_env = 'T'", "must stay out"),
        ("[seal.git]\n'a.test/b'.token_env = 'T'\n'a.test/b.git'.token_env = 'T'", "twice"),
    ],
)
def test_a_seal_that_would_not_do_what_it_says_is_refused(load, text, words):
    with pytest.raises(BadInput, match=words):
        requirements.require_valid_seal(load(text))


@pytest.mark.parametrize("value", ['a";return 200 $key;#', "a b", "no-colon"])
def test_a_secret_cannot_become_config(load, value):
    config = load("[seal]\nproxy = 'http://proxy.test:1'\nproxy_login_env = 'LOGIN'").config
    with pytest.raises(BadInput) as refused:
        gateway_files.require_usable(config, {"LOGIN": value})
    assert value not in refused.value.message


def test_a_provider_is_approved_in_the_form_of_the_first_release(load):
    grants = access_grants(load("[seal.providers.openai]"))
    assert grants["seal.providers"] == {"openai": {"key_env": None, "url": None}}
    assert access_grants(load("[seal.providers.openai]\nprices.m = { input = 0, output = 0 }")) != grants


def test_a_model_without_a_known_price_has_none():
    def costing(name, price, **more):
        cost = {"input": price, "output": price, "cacheRead": 0, "cacheWrite": 0, **more}
        return {"id": name, "cost": cost, "maxTokens": 7}

    catalog = [costing("known", 1), costing("zero", 0), costing("router", -1), costing("image", 1, imageOutput=9)]
    assert list(spending.priced(catalog, {})) == ["known"]
    assert [each["input"] for each in spending.priced([*catalog, costing("known", 2)], {})["known"]["costs"]] == [1, 2]
    own = spending.priced(catalog, {"zero": Price(input=2, output=3, cache_read=0)})["zero"]
    assert (own["costs"], own["maxTokens"]) == ([{"input": 2, "output": 3, "cacheRead": 0, "cacheWrite": 2.5}], 7)


def test_no_project_decides_what_is_in_the_image_for_logins(load, project):
    write_files(project.home, {".config/pibox/pibox.toml": "[image]\nnetwork = 'mine'\nrun = ['mine']"})
    bare = load(declare("a", source="npm:a") + "[image]\nbase = 'theirs'\nnetwork = 'theirs'").for_logins("1.10.0")
    expected = {"pi": {"version": "1.10.0", "accelerate": False}, "image": {"network": "mine"}}
    assert bare.config.model_dump(exclude_defaults=True) == expected


@pytest.mark.parametrize(
    ("team", "own", "flags", "edited"),
    [
        ("[seal]\nallow = ['a.test']", "", [], "pibox.toml"),
        ("[seal.providers.openai]", "", [], "pibox.toml"),
        ("[seal]\nallow = ['a.test']", "", ["--local"], "pibox.local.toml"),
        ("[seal]\nallow = ['a.test']", "[seal]\nallow = ['b.test']", [], "pibox.local.toml"),
        ("", "[seal]", [], "pibox.local.toml"),
    ],
)
def test_allow_edits_the_file_that_counts_and_approves_that(fake, team, own, flags, edited):
    fake.configure(team, {"pibox.local.toml": own}).pibox("trust")
    before = load_project(find_workspace()).config.seal.allow
    for _ in range(2):
        assert fake.json("allow", "new.test, @github", *flags)["allowed"] == ["new.test", "@github"]
        assert load_project(find_workspace()).config.seal.allow == [*before, "new.test", "@github"]
    assert "new.test" in (fake.root / edited).read_text() and fake.json("status")["unapproved"] == []


def test_allow_stores_no_approval_for_a_seal_that_has_none(fake):
    fake.configure("[seal]").pibox("allow", "a.test", env={"PIBOX_TRUST": "1"})
    assert approvals.read(find_workspace())["grants"] == {}


def test_allow_approves_nothing_else(fake):
    fake.configure("[seal]").pibox("trust")
    fake.configure("[seal]\nallow = ['theirs.test', 'asked.test']\n[box]\nmounts = ['/:/host']")
    fake.pibox("allow", "asked.test")
    approved = trust.as_approved(find_workspace()).config
    assert (approved.seal.allow, approved.box.mounts) == (["asked.test"], [])


@pytest.mark.parametrize(
    ("config", "entry", "words"),
    [("", "a.test", "not sealed"), ("[seal]\nopen = true", "a.test", "open = true"), ("[seal]", "http://a/", "scheme")],
)
def test_allow_refuses_and_changes_nothing(fake, config, entry, words):
    fake.configure(config).pibox("trust")
    assert words in fake.json("allow", entry, status=2)["error"]["message"]
    assert (fake.root / "pibox.toml").read_text().endswith(config)


def test_a_registrys_group_is_what_the_users_own_config_names(load, project):
    write_files(project.home, {".npmrc": "@corp:registry=https://me:pw@npm.corp.test:8443/x\n"})
    sealed = load('[seal]\nallow = ["@npm", "@openrouter"]\n', {".npmrc": "registry=https://agent.test\n"})
    found = allowed(sealed, lambda _: "https://default.test/")
    assert list(map(str, found)) == ["default.test", "npm.corp.test:8443", "openrouter.ai"]


@pytest.mark.parametrize("saved", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")])
def test_the_box_is_pointed_to_the_users_mirrors_without_their_logins(load, project, monkeypatch, saved):
    for name in ("NPM_CONFIG_REGISTRY", "PIP_INDEX_URL", "GOPROXY", "GOSUMDB", "CARGO_HOME"):
        monkeypatch.delenv(name, raising=False)
    own = {
        ".npmrc": "registry=https://me:pw@npm.test/x/\n",
        ".config/pip/pip.conf": "[global]\nindex-url = https://me:p%40w@pip.test/simple\n",
        ".config/go/env": "GOPROXY=https://go.test,direct\n",
        ".cargo/config.toml": "[source.crates-io]\nreplace-with = 'm'\n[source.m]\nregistry = 'sparse+https://c.test/'\n",
    }
    write_files(project.home, {name: saved(text) for name, text in own.items()})
    sealed = load('[box]\nenv.UV_DEFAULT_INDEX = "own"\n[seal]\nallow = ["@npm", "@pip", "@go", "@cargo"]\n')
    hosts = allowed(sealed, lambda _: "https://default.test https://checksums.test")
    assert list(map(str, hosts)) == ["npm.test", "pip.test", "checksums.test", "go.test", "c.test"]
    assert rules.box_variables(sealed) == {
        "NPM_CONFIG_REGISTRY": "https://npm.test/x/",
        "PIP_INDEX_URL": "https://pip.test/simple",
        "GOPROXY": "https://go.test,direct",
        "PIBOX_CARGO_MIRROR": "sparse+https://c.test/",
    }
    assert rules.box_variables(load("[seal]")) == {}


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


def test_the_gateway_in_a_default_models_json_does_not_count_as_an_edit(tmp_path):
    places, default = Places(str(tmp_path), f"{tmp_path}/.pi/agent"), b'{"providers": {}} // the default\n'
    manifest = Manifest("", [], {}, {MODELS: File("", hashlib.sha256(default).hexdigest(), False)})
    write_files(tmp_path, {MODELS: default.decode()})
    converge_models(places, OURS)
    assert [row["state"] for row in review(manifest, places, [], dict)["defaults"]] == ["default"]
    write_files(tmp_path, {MODELS: {"providers": {**OURS, "new": {"baseUrl": "n"}}}})
    assert [row["state"] for row in review(manifest, places, [], dict)["defaults"]] == ["edited"]


def test_no_comment_in_models_json_is_lost(tmp_path):
    places, file = Places(str(tmp_path), str(tmp_path)), tmp_path / "models.json"
    write_files(tmp_path, {"models.json": '{"providers": {}} // first'})
    converge_models(places, OURS)
    file.write_text(json.dumps(json.loads(file.read_text()) | {"mine": 1}) + " // second")
    kept = [Path(note.split()[-1][:-1]).read_text()[-6:] for note in converge_models(places, {}).notes]
    assert sorted(kept) == [" first", "second"] and json.loads(file.read_text())["mine"] == 1


@pytest.mark.parametrize(
    ("remote", "through"),
    [
        ("https://someone@git.test/me/app.git", "app.git"),
        ("ssh://git@git.test:2222/me/app", "app"),
        ("git@git.test:me/app-docs.git", None),
        ("git@git.test:me/app-listed.git", "app-listed.git"),
        ("https://git.test.example/me/app", None),
    ],
)
def test_git_sends_only_the_listed_repositories_to_the_gateway(load, remote, through):
    tables = (f'[seal.git."git.test/me/{name}"]\ntoken_env = "T"\n' for name in ("app-listed", "app"))
    settings = seal.git_settings_for(load("".join(tables)).config, [remote])
    options = [word for key, value in settings for word in ("-c", f"{key}={value}")]
    wanted = f"http://127.0.0.1:18129/-git/git.test/me/{through}" if through else remote
    assert run("git", *options, "ls-remote", "--get-url", remote).stdout.strip() == wanted


def test_doctor_tries_the_proxy(fake):
    def status_of_proxy():
        return next(row["status"] for row in fake.json("doctor")["checks"] if row["id"] == "seal.proxy")

    with socket.create_server(("127.0.0.1", 0)) as proxy:
        fake.configure(f'[seal]\nproxy = "http://127.0.0.1:{proxy.getsockname()[1]}"').pibox("trust")
        assert status_of_proxy() == "pass"
    assert status_of_proxy() == "warn"


def test_doctor_builds_no_image_to_list_the_logins(fake, monkeypatch):
    fake.configure("[seal.providers.anthropic]\nlogin = true").pibox("trust")
    fake.engine.volumes[logins.volume()] = {"Name": logins.volume(), "Labels": {}}
    monkeypatch.setattr(login, "has_login_image", lambda _: False)
    rows = {row["id"]: row for row in fake.json("doctor")["checks"]}
    assert rows["keys.anthropic"]["status"] == "skip" and "pibox login" in rows["keys.anthropic"]["remedy"]
    assert "pibox-login" not in str(fake.engine.created)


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
