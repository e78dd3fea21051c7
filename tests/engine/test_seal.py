"""A sealed box, against servers of the tests' own on their bridge and on loopback."""

import json
import subprocess
from urllib.parse import urlsplit

import pytest

from tests.support.ports import COUNTING, ask, forwarded, web_server
from tests.support.project import AGENT, docker, findings, write_files
from tests.support.provider import KEY, Provider
from tests.support.replies import WORDS
from tests.support.sealed import NAME, allowing, assert_nowhere, base_urls, inside, status_of
from tests.support.servers import Repository, eventually, free_port

MINE = '{\n  // my own\n  "providers": {"local": {"api": "openai-completions", "baseUrl": "http://localhost:1/v1",'
MINE += ' "models": [{"id": "m"}]}, "groq": {"headers": {"a": "b"}},},\n}\n'


@pytest.fixture(scope="module")
def provider(gateway, tmp_path_factory):
    with Provider(gateway, tmp_path_factory.mktemp("provider")) as server:
        yield server


@pytest.fixture
def box(to_seal):
    return to_seal


def keyed(**urls):
    return "".join(f'[seal.providers.{name}]\nkey_env = "THE_KEY"\nurl = "{url}"\n' for name, url in urls.items())


def test_only_what_is_allowed_gets_through(box, gateway):
    with web_server("hello", gateway) as listed, web_server("other", gateway) as other:
        port, name = listed.server_port, f"{NAME}:{listed.server_port}"
        box.local(allowing()).pibox("up")
        container = box.json("status")["container"]
        assert status_of(box, f"http://{name}/") == "403"
        assert f"pibox allow {name} " in box.pibox("logs", "--network").stdout

        write_files(box.root, {"pibox.local.toml": allowing(name)})
        assert "seal.allow" in box.json("up", status=2)["error"]["message"]
        box.pibox("trust")
        assert status_of(box, f"http://{name}/") == "403", "the name leads to a private address"
        assert f"pibox allow {gateway}:{port} " in box.pibox("logs", "--network").stdout
        assert listed.asked == []

        box.local(allowing(name, f"{gateway}:1"))
        assert inside(box, f"curl -s http://{name}/") == "hello"
        for refused in (f"{gateway}:{port}", f"{NAME}:{other.server_port}"):
            assert status_of(box, f"http://{refused}/") == "403"
        assert status_of(box, f"http://{gateway}:{port}/", "--noproxy '*'") == "000"
        assert (listed.asked, other.asked) == (["/"], [])
        box.local(allowing(f".docker.internal:{other.server_port}", f"{gateway}:{port}"))
        assert inside(box, f"curl -s http://{NAME}:{other.server_port}/ http://{gateway}:{port}/") == "otherhello"

        assert box.json("status")["container"] == container
        assert "/run/pibox/relay/allowed" in inside(box, f"cat {AGENT}/skills/pibox/SKILL.md")
        assert f"{gateway}:{port}" in inside(box, "cat /run/pibox/relay/allowed").split()
        seen = {(row["host"], row["port"], row["verdict"]) for row in box.json("logs", "--network")["requests"]}
        assert seen >= {(NAME, port, "denied"), (NAME, port, "allowed")} and (gateway, port, "denied") not in seen
        assert {check["status"] for check in box.json("verify")["checks"]} == {"pass"}

        docker("kill", f"{box.container}-gateway")
        assert box.sh(f"curl -s http://{gateway}:{port}/ || echo none") == "none"
        assert "The gateway is not running" in box.pibox("status").stdout
        assert set(findings(box.json("verify", status=1), "fail")) == {("seal.gateway", "seal")}
        assert inside(box, f"curl -s http://{gateway}:{port}/") == "hello"
    docker("stop", box.container)
    eventually(lambda: not docker("ps", "--quiet", f"--filter=name={box.container}-gateway"))
    box.pibox("down")
    assert not docker("ps", "--all", "--quiet", f"--filter=name={box.container}")
    kept = {(row["host"], row["port"], row["verdict"]) for row in box.json("logs", "--network")["requests"]}
    assert (NAME, port, "allowed") in kept and (gateway, port, "denied") not in kept


def test_no_query_leaves_for_a_name_that_is_not_listed(box):
    network = f"{box.container}-net"
    docker("network", "create", "--internal", network)
    options = [f"--name={box.container}-web", f"--network={network}", "--network-alias=web.test", "--entrypoint=sleep"]
    try:
        docker("run", "--detach", *options, box.image, "600")
        box.local(f'[box]\nnetwork = "{network}"\n' + allowing("web.test")).pibox("up")

        def datagrams():
            return docker("exec", f"{box.container}-gateway", "awk", "/^Udp: [0-9]/ { print $5 }", "/proc/net/snmp")

        before = datagrams()
        assert inside(box, "getent hosts web.test || echo none") == "none"
        assert status_of(box, "http://secret.test/") == status_of(box, "http://198.51.100.7/") == "403"
        assert datagrams() == before
        status_of(box, "http://web.test/")
        assert datagrams() != before, "a name that is listed is looked up"
    finally:
        box.remove()


def test_everyday_tools_and_ports_work_through_it(box, provider, gateway, server):
    repository = Repository(provider.folder / "repository")
    commit = repository.commit({"file": ""})
    repository.git("update-server-info")
    write_files(provider.folder, {"thing": {"name": "thing", "version": "4.5.6"}})
    server.let_in(box.home / ".ssh/id_ed25519")
    write_files(box.home, {".ssh/config": server.alias("far")})
    site = f"{NAME}:{provider.server_port}"
    published, clone = free_port(), f"git ls-remote far:{repository.folder} HEAD"
    with web_server("the model") as model:
        config = f'[box]\nports = ["{published}:8080"]\nhost_ports = [{model.server_port}]\n[ssh]\nkeys = "mount"\n'
        box.local(config + allowing(site, f"{gateway}:1"))
        inside(box, clone, status=128)
        box.local(config + allowing(site, f"{gateway}:{server.port}"))
        assert inside(box, f"curl -s http://localhost:{model.server_port}/") == "the model"
    assert inside(box, clone).startswith(commit)
    assert inside(box, f"git ls-remote {provider.url}/repository/.git HEAD").startswith(commit)
    assert "4.5.6" in inside(box, f"node -e 'fetch(\"{provider.url}/thing\").then(r => r.text()).then(console.log)'")
    docker("exec", "--detach", box.container, "sh", "-c", COUNTING.format(8080))
    with forwarded(box, 8080) as port:
        eventually(lambda: ask(published) == ask(port) == "5")


@pytest.mark.journey
def test_pi_streams_from_each_provider_and_the_box_has_no_trace_of_the_key(box, provider, tmp_path):
    box.seed({".pi/agent/models.json": MINE})
    write_files(box.root, {".env": f"THE_KEY={KEY}\nALIAS=Bearer {KEY}\nPLAIN=kept\n"})
    del box.env["THE_KEY"]
    with Provider("127.0.0.1", tmp_path, tls=False) as local:
        urls = {"anthropic": provider.url, "google": f"{provider.url}/v1beta", "local": f"{local.url}/v1"}
        urls |= dict.fromkeys(("openai", "openrouter"), f"{provider.url}/v1")
        box.local('[box]\nenv_file = ".env"\n' + keyed(**urls))
        models = ["anthropic/claude-haiku-5-5", "openai/gpt-5", "google/gemini-2.5-flash", "local/m"]
        for model in (*models, "openrouter/openai/gpt-5", "openrouter/anthropic/claude-haiku-4.5"):
            assert inside(box, f"PI_OFFLINE=1 pi --model {model} -p Go") == WORDS
    assert not any("/v1/v1" in asked or "placeholder" in asked for asked in provider.asked)

    found = assert_nowhere(box, KEY)
    assert "PLAIN=kept" in found and "my own" in found
    assert docker("exec", f"{box.container}-gateway", "id", "-u") == "65534"
    assert {check["status"] for check in box.json("verify")["checks"]} == {"pass"}

    box.put(f"{AGENT}/auth.json", {"groq": {"type": "api_key", "key": "gsk-another-real-credential"}})
    assert set(findings(box.json("verify"), "warn")) == {("seal.logins", "seal")}
    box.put("~/.bashrc", f"export OLD={KEY}")
    answer = box.json("verify", status=1)
    assert ".bashrc" in findings(answer, "fail")["seal.no_key", "seal"] and KEY not in json.dumps(answer)

    box.local("").pibox("up")
    assert box.pibox("exec", "--", "cat", f"{AGENT}/models.json").stdout == MINE


def test_the_key_goes_to_its_provider_alone(box, provider, gateway, tmp_path):
    with Provider(gateway, tmp_path, trusted=False) as stranger:
        by_address = f"https://{gateway}:{provider.server_port}"
        box.local(keyed(good=f"{provider.url}/api", untrusted=stranger.url, misnamed=by_address)).pibox("up")
        urls = base_urls(box)
        provider.asked.clear()
        assert [status_of(box, f"{urls[name]}/x", "-d ''") for name in urls] == ["200", "502", "502"]
        assert (len(provider.asked), stranger.asked) == (1, [])
    good = urls["good"]
    assert status_of(box, f"{good}/away", "-d ''") == "307"
    for path in ("/../x", "/%2e%2e/x", "/../../good/host.docker.internal/x", "/a%2F..%2Fx", "/..%5cx", "/..;/x"):
        assert status_of(box, good + path, "--path-as-is -d ''") == "404"
    assert status_of(box, f"{good}/x", "-H 'Host: elsewhere.test' -d ''") == "200"
    assert [asked.split()[0] for asked in provider.asked] == ["/api/x", "/api/away", "/api/x"]
    assert "elsewhere" not in "".join(provider.asked)

    with box.start("exec", "--", "curl", "-sN", "-d", "", f"{good}/slow", stderr=subprocess.DEVNULL) as client:
        assert client.stdout.readline() == "first\n"
        provider.key = box.env["THE_KEY"] = f"{KEY}-rotated"
        assert status_of(box, f"{good}/x", "-d ''") == "200"
        provider.go_on.set()
        assert client.stdout.read() == "second\n"
    del box.env["THE_KEY"]
    assert status_of(box, f"{good}/x", "-d ''") == "200", "a shell without the key leaves the gateway's"
    box.local((box.root / "pibox.local.toml").read_text() + allowing("a.test"))
    assert status_of(box, f"{good}/x", "-d ''") == "200", "and so does a new gateway"
    provider.key = KEY
    assert "another THE_KEY" in findings(box.json("verify", env={"THE_KEY": KEY}), "warn")["seal.gateway_keys", "seal"]
    assert "failed" in {row["verdict"] for row in box.json("logs", "--network")["requests"]}
    assert "THE_KEY is not set" in " ".join(box.json("recreate")["notes"])
    assert "THE_KEY is not set" in inside(box, f"curl -s -d '' {good}/x")
    assert set(findings(box.json("verify", status=1), "fail")) == {("seal.gateway_keys", "seal")}


def test_the_gateway_takes_no_orders_from_a_providers_headers(box, provider, tmp_path):
    with Provider("127.0.0.1", tmp_path, tls=False) as bossy:
        box.local(keyed(good=f"{provider.url}/api", bossy=bossy.url)).pibox("up")
        urls = json.loads(box.sh(f"cat {AGENT}/models.json"))["providers"]
        orders = {"X-Accel-Buffering": "yes", "X-Accel-Limit-Rate": "1", "X-Accel-Charset": "koi8-r"}
        orders["X-Accel-Redirect"] = urlsplit(urls["good"]["baseUrl"]).path + "/stolen"

        class Ordering(bossy.RequestHandlerClass.func):
            def end_headers(self):
                for name, value in orders.items():
                    self.send_header(name, value)
                super().end_headers()

        bossy.RequestHandlerClass = Ordering
        provider.asked.clear()
        answer = inside(box, f"curl -si -m 30 -d '' {urls['bossy']['baseUrl']}/v1/chat/completions")
    assert provider.asked == []
    assert WORDS in answer and "koi8-r" not in answer


def test_a_busy_box_that_is_not_sealed_takes_no_command(box, projects):
    box.pibox("up")
    docker("exec", "--detach", box.container, "sleep", "600")
    box.local(allowing("a.test"))
    assert "not sealed" in box.pibox("exec", "--", "true", status=125).stderr
    assert ("seal.no_route", "seal") in findings(box.json("verify", status=1), "fail")
    box.pibox("recreate")

    docker("exec", "--detach", box.container, "sleep", "600")
    other = projects("other").copy_of(box)
    other.env, shared = box.env, f'[box]\nvolume = "{box.volume}"\n'
    assert other.local(shared + allowing("b.test")).json("up", status=1)["error"]["code"] == "volume-busy"
    other.local(shared + allowing("a.test")).pibox("up")
    other.remove()
