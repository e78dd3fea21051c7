"""ports, host_ports and forward, on a box with no network of its own."""

import re
import socket
from http.client import HTTPConnection

import pytest

from tests.support.ports import COUNTING, ask, forwarded, web_server
from tests.support.project import docker, findings
from tests.support.servers import eventually
from tests.support.terminal import Terminal

CLOSED = '[box]\nnetwork = "none"\n'


def get(port, path="/"):
    connection = HTTPConnection("127.0.0.1", port, timeout=60)
    connection.request("GET", path)
    return connection.getresponse().read().decode()


@pytest.mark.journey
def test_both_loopbacks_reach_each_other(idle, gateway):
    with web_server("the model") as model, socket.create_server(("127.0.0.1", 0)) as squatter:
        port, url = squatter.getsockname()[1], f"http://localhost:{model.server_port}/"
        idle.local(CLOSED).pibox("exec", "--", "curl", "-s", url, status=7)
        container = idle.json("status")["container"]
        idle.local(f'{CLOSED}ports = ["{port}:8080"]\nhost_ports = [{model.server_port}]\n')
        assert f"{port} is in use" in idle.json("up", status=1)["error"]["message"]
        assert set(findings(idle.json("verify", status=1), "fail")) == {("system.ports", "system")}
        squatter.close()
        assert idle.pibox("exec", "--", "curl", "-s", url).stdout == "the model"
        docker("exec", "--detach", idle.container, "sh", "-c", COUNTING.format(8080))
        eventually(lambda: ask(port, bytes(10**6)) == "1000000")
        assert idle.json("up")["container"] == container
        with socket.socket() as outside:
            assert outside.connect_ex((gateway, port)), "it is published on loopback alone"

        # As an engine's restart leaves them, and as someone who restarts the box alone does.
        for stop in (
            ["kill", *docker("ps", "-q", f"--filter=name={idle.container}").split()],
            ["restart", idle.container],
        ):
            docker(*stop)
            assert idle.pibox("exec", "--", "curl", "-s", url).stdout == "the model"
        idle.local(CLOSED).pibox("exec", "--", "curl", "-s", url, status=7)
        assert ask(port) is None


def test_forward_reaches_a_page_and_pis_login_callback(idle):
    idle.local(CLOSED).pibox("up")
    docker("exec", "--detach", idle.container, "sh", "-c", COUNTING.format(8080))
    docker("exec", "--detach", idle.container, "python3", "-m", "http.server", "--bind=127.0.0.1", "8000")
    with forwarded(idle, 8080) as port:
        eventually(lambda: ask(port, bytes(10**6)) == "1000000")
        assert "is in use" in idle.pibox("forward", str(port), status=1).stderr
    with forwarded(idle, 8000) as port, socket.create_connection(("127.0.0.1", port), timeout=60) as client:
        client.sendall(b"GET /pibox.toml HTTP/1.0\r\n\r\n")
        assert client.makefile().read().endswith((idle.root / "pibox.toml").read_text()), "the server's close arrives"

    with forwarded(idle, 53692) as port, Terminal(idle, "pi", "auth", "login", "anthropic", size=(40, 2000)) as pi:
        pi.expect("state=")
        state = re.match(r"[\w-]+", pi.expect("\n"))[0]
        assert "<html" in eventually(lambda: get(port, f"/callback?code=made-up&state={state}"))
        assert pi.status() == 1, "with the code, it goes on to the provider, which this box cannot reach"
