"""`pibox allow`, and a gateway behind real squid."""

import subprocess
from urllib.parse import quote

import pytest

from tests.support.ports import web_server
from tests.support.project import docker, run, write_files
from tests.support.provider import KEY, Provider
from tests.support.sealed import NAME, allowing, assert_nowhere, inside, status_of
from tests.support.servers import eventually
from tests.support.terminal import Terminal

PASSWORD = "pa$s w@rd%:of-the-proxy"
SQUID = """http_port 3128
pid_filename none
cache_log /dev/null
access_log stdio:/dev/shm/access.log
hosts_file /etc/hosts
pinger_enable off
auth_param basic program /usr/lib/squid/basic_ncsa_auth /dev/shm/users
acl known proxy_auth REQUIRED
acl mocks dstdomain -n model.test site.test
http_access allow mocks known
http_access deny all
"""


@pytest.fixture
def provider(gateway, tmp_path):
    write_files(tmp_path, {"page": "the page"})
    with Provider(gateway, tmp_path) as server:
        yield server


def test_allow_takes_effect_at_once_and_closes_nothing(to_seal, provider, gateway):
    box, site = to_seal, f"{NAME}:{provider.server_port}"
    box.configure(f"# mine\n{allowing(site, f'{gateway}:1')}").pibox("trust")
    box.pibox("up", "--box", "side")
    slow = ["curl", "-sN", "-d", "", "-H", f"Authorization: Bearer {KEY}", f"{provider.url}/slow"]
    with web_server("hello", gateway) as web, box.start("exec", "--", *slow, stderr=subprocess.DEVNULL) as client:
        assert client.stdout.readline() == "first\n"
        wanted = f"{NAME}:{web.server_port}"
        inside(box, f"! curl -sf http://{wanted}/ && ! curl -s https://other.test/")
        assert inside(box, "cat /run/pibox/relay/denied").split() == [wanted, "other.test:443"]
        assert box.json("status")["denied"][0] in (wanted, "other.test:443")

        config = (box.root / "pibox.toml").read_text()
        write_files(box.root, {"pibox.toml": config.replace("allow = [", 'allow = ["by-the-agent.test", ')})
        answer = box.json("allow", wanted)
        assert answer["allowed"] == [wanted] and "still not approved: seal.allow" in answer["notes"][0]
        side = docker("ps", "--quiet", "--filter=label=dev.pibox.box=side", f"--filter=label=dev.pibox.main={box.root}")
        assert box.sh(f"curl -s http://{wanted}/") == docker("exec", side, "curl", "-s", f"http://{wanted}/") == "hello"
        assert "by-the-agent" not in box.sh("cat /run/pibox/relay/allowed")
        edited = (box.root / "pibox.toml").read_text()
        assert "# mine" in edited and wanted in edited
        write_files(box.root, {"pibox.toml": edited.replace('"by-the-agent.test", ', "")})
        assert box.json("status")["denied"] == ["other.test:443"]

        with Terminal(box, "allow") as terminal:
            terminal.expect("Allow other.test?")
            terminal.type("y\r")
            assert terminal.status() == 0
        assert "other.test" in inside(box, "cat /run/pibox/relay/allowed")
        assert box.json("status")["denied"] == []
        provider.go_on.set()
        assert client.stdout.read() == "second\n"
    assert {check["status"] for check in box.json("verify")["checks"]} == {"pass"}


def test_the_gateway_goes_through_real_squid_with_its_login_outside(to_seal, provider, gateway):
    box, port, name = to_seal, provider.server_port, f"{to_seal.container}-squid"
    box.local(allowing()).pibox("up")
    image = docker("inspect", "--format={{.Image}}", f"{box.container}-gateway")
    users = "me:" + run("openssl", "passwd", "-apr1", "-stdin", input=PASSWORD).stdout
    script = 'echo "$1" >/dev/shm/users; echo "$2" >/dev/shm/conf; exec squid -N -f /dev/shm/conf'
    hosts = [f"--add-host={host}:{gateway}" for host in ("model.test", "site.test")]
    docker(
        "run",
        "--detach",
        f"--name={name}",
        "--user=65534",
        *hosts,
        "--entrypoint=sh",
        image,
        "-c",
        script,
        "sh",
        users,
        SQUID,
    )
    address = docker("inspect", "--format={{.NetworkSettings.Networks.bridge.IPAddress}}", name)
    eventually(
        lambda: not run("docker", "exec", name, "socat", "/dev/null", "TCP:127.0.0.1:3128", status=None).returncode
    )
    box.local(
        allowing(f"site.test:{port}", f"{NAME}:{port}", f"{gateway}:1")
        + f'proxy = "http://{address}:3128"\nproxy_login_env = "PROXY_LOGIN"\nno_proxy = ["{NAME}:{port}"]\n'
        + f'[seal.providers.mine]\nkey_env = "THE_KEY"\nurl = "https://model.test:{port}"\n'
    )

    def statuses():
        urls = {f"https://site.test:{port}/page": "", "http://127.0.0.1:18129/mine/model.test/x": "-d ''"}
        return [status_of(box, url, options) for url, options in urls.items()]

    box.env["PROXY_LOGIN"] = "me:wrong"
    assert statuses() == ["000", "502"] and provider.asked == []
    box.env["PROXY_LOGIN"] = f"me:{quote(PASSWORD, safe='')}"
    assert statuses() == ["200", "200"]
    assert inside(box, f"curl -s {provider.url}/page") == "the page", "that squid would have refused this host"
    assert status_of(box, f"http://model.test:{port}/") == "403"
    assert f"CONNECT site.test:{port} me" in docker("exec", name, "cat", "/dev/shm/access.log")
    assert {check["status"] for check in box.json("verify")["checks"]} == {"pass"}
    assert_nowhere(box, PASSWORD, box.env["PROXY_LOGIN"])
