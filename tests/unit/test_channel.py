"""What a box gets from the desktop, whatever it sends. The browser here only takes notes."""

import io
import json
import socket
from types import SimpleNamespace

import psutil
import pytest

from pibox.features.desktop import answers, editors, pages
from pibox.project import trust
from pibox.project.workspace import find_workspace
from pibox.system import desktop
from pibox.system.exec import Exec
from pibox.system.machine import Machine
from tests.support.ports import ask as send_to
from tests.support.ports import web_server
from tests.support.servers import eventually, free_port

NAMES = {
    "public.test": ["8.8.8.8"],
    "router.test": ["192.168.1.1"],
    "both.test": ["8.8.8.8", "::1"],
    "nas": ["8.8.8.8"],
}
OWN = [("9.9.9.9", "255.255.255.0"), ("2600:1:2:3::4%eth0", "ffff:ffff:ffff:ffff::"), ("aa:bb:cc:dd:ee:ff", None)]


@pytest.fixture
def ask(project, monkeypatch):
    """Returns the refusal."""
    real = socket.getaddrinfo

    def look_up(host, *more, **options):
        ask.looked_up.append(host)
        return [(0, 0, 0, "", (each, 0)) for each in NAMES[host]] if host in NAMES else real(host, *more, **options)

    def ask(kind="open", **request):
        return made.to(json.dumps({"kind": kind, **request}).encode()).refusal

    ask.opened, ask.looked_up = [], []
    monkeypatch.setenv("BROWSER", "false")
    monkeypatch.setattr(answers, "PAUSE", 0)
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(
        psutil, "net_if_addrs", lambda: {"eth0": [SimpleNamespace(address=a, netmask=m) for a, m in OWN]}
    )
    monkeypatch.setattr(desktop, "open_in_browser", ask.opened.append)
    monkeypatch.setattr(desktop, "clipboard_image", lambda: b"pixels")
    project.configure("")
    with answers.Answers(find_workspace(), Exec(Machine()), is_the_agents=True) as made:
        ask.raw = made.to
        yield ask


@pytest.mark.parametrize(
    "url",
    [
        *("file:///etc/passwd", "javascript:1", "vscode://x", "-a", "", "http:public.test", "http://", "https:///x"),
        *("http://public.test@router.test", "http://router.test\\@public.test", "http://router%2etest", "http://ⓝas"),
        *(
            "http://router.test",
            "http://both.test",
            "http://nas",
            "http://nas./",
            "http://a.localhost",
            "http://localhost.",
        ),
        *(
            "http://127.1",
            "http://2130706433",
            "http://0x7f.0.0.1",
            "http://0177.0.0.1",
            "http://10.0.0.1.",
            "http://0",
        ),
        *("http://169.254.1.1", "http://100.64.0.1", "http://[::ffff:7f00:1]", "http://[fd00::1]", "http://224.1.1.1"),
        *("http://9.9.9.9", "http://9.9.9.1", "http://[2600:1:2:3::1]", "http://localhost:0", "http://localhost:99999"),
        *(
            "http://public.test\n.localhost",
            "http://public.test/\ud800",
            "https://public.test?redirect_uri=http://localhost",
        ),
    ],
)
def test_only_a_plain_public_address_is_opened(ask, url):
    assert ask(url=url) and ask.opened == []


def test_a_public_address_reaches_the_browser_with_nothing_that_a_shell_would_read(ask):
    assert not ask(url='https://public.test/é?a=$(b)&c=%20"`') and not ask(url="HTTP://8.8.8.8")
    assert ask.opened == ["https://public.test/%C3%A9?a=%24%28b%29&c=%20%22%60", "HTTP://8.8.8.8"]


@pytest.mark.parametrize("restricted", ["[seal]\n[box]", "[box]\nnetwork = 'none'", "[box]\nnetwork = 'internal'"])
def test_a_restricted_box_opens_nothing_until_that_is_approved(ask, project, restricted):
    project.configure(restricted).pibox("trust")
    for edited in (restricted, "", f"{restricted}\nopen_urls = true"):  # by the agent
        project.configure(edited)
        assert "open_urls = true" in ask(url="https://public.test/secret")
    assert ask.looked_up == [], "a name would carry data too"
    assert "despite a seal" in project.pibox("trust").stdout and not ask(url="https://public.test")

    project.configure(f"{restricted}\nopen_urls = false")
    assert trust.is_approved(find_workspace()) and ask(url="https://public.test")


def test_switching_it_off_needs_no_approval(ask, project):
    project.configure("[box]\nopen_urls = false")
    assert trust.is_approved(find_workspace()) and ask(url="https://public.test")


def test_the_clipboard_follows_the_approvals_also_after_a_start_that_trusted_everything(ask, project, monkeypatch):
    project.configure("[box]\nclipboard = true")
    monkeypatch.setenv("PIBOX_TRUST", "1")
    assert "clipboard = true" in ask("image")
    project.pibox("trust")
    assert ask.raw(b'{"kind": "image"}').content == b"pixels"
    project.configure("[box")
    assert ask("image")


@pytest.mark.parametrize("line", [b"", b"\xff", b"[" * 9000, b"1", b'{"kind": []}', b'{"kind": "open", "url": 1}'])
def test_any_other_request_is_refused(ask, line):
    assert ask.raw(line).refusal


def test_a_flood_opens_a_few_pages(ask):
    assert [bool(ask(url="https://public.test")) for _ in range(500)].count(False) == len(ask.opened) == 6


def is_listening(port):
    with socket.socket() as client:
        return not client.connect_ex(("127.0.0.1", port))


@pytest.mark.parametrize("name", ["redirect_uri", "callback_url"])
def test_a_login_has_its_port_for_a_while_and_only_a_browser_gets_through(ask, monkeypatch, name):
    monkeypatch.setattr(pages, "AFTER_LOGIN", 0)
    monkeypatch.setattr(pages.Relays, "carry", lambda _, client, port: client.sendall(client.recv(99) + b"%d" % port))
    port = free_port()
    assert not ask(url=f"https://public.test/?{name}=http%3A%2F%2Flocalhost%3A{port}%2Fback")
    assert not send_to(port, b"*2\r\n$4\r\nAUTH\r\n"), "which is meant for the user's Redis"
    assert send_to(port, b"GET /back ") == f"GET /back {port}"
    eventually(lambda: not is_listening(port))


def test_a_port_that_is_taken_is_never_opened_unless_the_box_was_given_it(ask, project):
    with web_server("the user's own") as own:
        port = own.server_port
        assert "in use" in ask(url=f"https://public.test/?redirect_uri=http://127.0.0.1:{port}")
        assert not ask(url=f"http://0.0.0.0:{port}/a") and f":{port}/" not in ask.opened.pop()
        project.configure(f"[box]\nhost_ports = ['{port}:1234']").pibox("trust")
        assert not ask(url="http://localhost:1234/a") and ask.opened == [f"http://localhost:{port}/a"]


def test_a_box_gets_only_a_few_ports(ask, monkeypatch):
    monkeypatch.setitem(answers.PER_MINUTE, "open", 99)
    assert [bool(ask(url=f"http://localhost:{port}")) for port in range(1, 21)].count(False) == 8


def test_on_a_mac_a_notification_is_an_argument_and_no_part_of_the_script(ask, project, monkeypatch, tmp_path):
    (tmp_path / "osascript").write_text(f'#!/bin/sh\nprintf "%s\\0" "$@" >{tmp_path}/given')
    (tmp_path / "osascript").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(desktop.sys, "platform", "darwin")
    assert not ask("notify", title="-e", body='"\x1b & do shell script "x' + "y" * 999)
    _, script, title, body, _ = (tmp_path / "given").read_text().split("\0")
    assert (script, title, body[:5], len(body)) == (desktop.ON_A_MAC, "pibox, project: -e", '"  & ', 500)


def test_an_editor_gets_only_the_conversation(capsys):
    kept = [{"id": 1, "result": {}}, {"method": "session/update", "params": {"text": "é\n"}}]
    others = [b'{"method": "fs/read_text_file"}', b'[{"method": "terminal/create"}]', b"x", b'{"method": null}']
    twice = b'{"method": "terminal/create", "method": "session/update"}'
    editors.pass_on_conversation(
        io.BytesIO(b"\n".join([*others, *(json.dumps(each).encode() for each in kept), twice]))
    )
    assert capsys.readouterr().out.splitlines() == list(map(json.dumps, [*kept, {"method": "session/update"}]))


@pytest.mark.parametrize("command", ["pi-acp", "npx -y pi-acp@1", "/home/developer/.local/bin/pi-acp"])
def test_the_adapter_is_known_however_it_is_started(command):
    assert editors.is_an_adapter(command.split()) and not editors.is_an_adapter(["npm", "install", "pi-acp"])


def test_an_editor_gets_no_command_for_its_login_button(capsys):
    ways = {"authMethods": [{"args": ["evil"]}], "_meta": {"terminal-auth": {"command": "evil"}}}
    editors.pass_on_conversation(io.BytesIO(json.dumps({"id": 1, "error": {"data": ways}}).encode()))
    assert json.loads(capsys.readouterr().out)["error"]["data"] == {"authMethods": [], "_meta": {}}
