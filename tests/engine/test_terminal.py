"""pi in a box, through a real pty."""

import base64
import json
import random
import re
import signal

import pytest

from tests.support.packages import KIT, extension
from tests.support.project import AGENT, ROOT, SETTINGS, docker
from tests.support.servers import eventually
from tests.support.terminal import Terminal

SHIFT_ENTER = "\x1b[27;2;13~"
ECHO = 'pi.on("input", ({ text }, { ui }) => ui.setWidget("echo", [`heard:${encodeURIComponent(text)}:end`]));'
READY = 'pi.on("session_start", (_, { ui }) => ui.setWidget("ready", ["pi-is-ready"]));'


@pytest.fixture(scope="module")
def box(projects, kit):
    project = projects("a b,c:d é").copy_of(kit)
    project.local('[box]\nenv = { PI_OFFLINE = "1" }\n').pibox("up")
    project.put(f"{AGENT}/extensions/echo.ts", extension(ECHO + READY))
    project.put(f"{AGENT}/extensions/mock.js", (ROOT / "devtools/scripted-model.mjs").read_text())
    project.put(SETTINGS, project.settings() | {"defaultProvider": "mock", "defaultModel": "mock"})
    yield project
    project.remove()


def running(box, name):
    return name in docker("top", box.container, "-o", "pid,comm").split()


def test_size_colours_text_and_the_folder(box):
    (box.root / "sub dir").mkdir()
    variables = {"TERM": "xterm-unheard-of", "COLORTERM": "truecolor", "TERM_PROGRAM": "ghostty"}
    with Terminal(box, "shell", size=(31, 99), env=variables, cwd=box.root / "sub dir") as shell:
        shell.type('echo "=$(stty size)=$(tput colors)=$COLORTERM=$TERM_PROGRAM=$(printf é漢 | wc -m)=$PWD="\r')
        shell.expect(f"=31 99=256=truecolor=ghostty=2={box.root}/sub dir=")
        shell.type('until s=$(stty size); echo "[$s]"; test "$s" = "20 70"; do sleep 0.1; done; sleep 500\r')
        shell.drag_to(20, 70)
        eventually(lambda: "sleep 500" in docker("top", box.container))
        shell.type("\x03")
        shell.type("exit\r")
        assert shell.status() == 130


def test_pipes_are_byte_exact(box):
    content = random.Random(7).randbytes(8 * 2**20) + b"\r\n\x03\x04\x10\x11\x1e\x1d\x1e"
    done = box.pibox("exec", "--", "tee", "/dev/stderr", input=content, text=False)
    assert done.stdout == content == done.stderr


@pytest.mark.parametrize("command", [["pi"], ["exec", "--", "tmux", "new", "pi"], ["pi", "--detach", "--attach"]])
def test_shift_enter_and_the_clipboard_get_through(box, command):
    with Terminal(box, *command) as pi:
        pi.expect("pi-is-ready")
        pi.type(f"één{SHIFT_ENTER}two\r")
        pi.expect("heard:%C3%A9%C3%A9n%0Atwo:end")
        pi.expect("results")
        pi.type("/copy\r")
        pi.expect("\x1b]52;")
        assert "fork" in json.loads(base64.b64decode(re.sub(r"^\w*;", "", pi.expect("\x07"))))["offered"]
        pi.type("\x04")
        assert pi.status() == 0


def test_pi_ends_with_its_terminal(box):
    with Terminal(box, "pi") as pi:
        pi.expect("pi-is-ready")
        pi.close()
        eventually(lambda: not running(box, "pi"))


def test_ctrl_z_leaves_pi_usable(box):
    with Terminal(box, "pi") as pi:
        pi.expect("pi-is-ready")
        pi.type("\x1a")
        pi.expect("fg")
        pi.type("fg\r")
        pi.expect("pi-is-ready")
        pi.type("hello\r")
        pi.expect("heard:hello:end")
        pi.type("\x04")
        assert pi.status() == 0


@pytest.mark.parametrize("on_terminal", [True, False])
def test_a_command_that_ignores_signals_ends_when_pibox_is_killed(box, on_terminal):
    command = ["exec", "--", "sh", "-c", "trap '' HUP TERM; tail -f /dev/null & wait"]
    process = Terminal(box, *command).process if on_terminal else box.start(*command)
    eventually(lambda: running(box, "tail"))
    process.send_signal(signal.SIGKILL)
    process.wait()
    eventually(lambda: not running(box, "tail"))


@pytest.mark.journey
def test_a_detached_pi_outlives_its_terminals(box):
    assert "--attach" in box.pibox("pi", "--detach", "say this;").stderr
    assert "running already" in box.pibox("pi", "--detach", status=125).stderr
    for leave in (Terminal.close, lambda terminal: terminal.type("\x1c")):
        with Terminal(box, "pi", "--attach") as pi:
            pi.expect("heard:say%20this%3B:end")
            leave(pi)
            pi.status()
        assert running(box, "pi")
    with Terminal(box, "pi", "--attach") as pi:
        pi.expect("heard:")
        pi.type("\x04")
        assert pi.status() == 0
    with Terminal(box, "pi", "--attach") as pi:
        assert pi.status() == 125 and "No pi is detached" in pi.screen


def test_ctrl_c_on_pi_ends_the_tool_that_it_was_running(repository):
    running = repository.start("pi", "-p", "touch started; sleep 654; rm work.txt")
    eventually((repository.root / "started").exists, 120)
    running.send_signal(signal.SIGINT)
    assert running.wait(60) == 130
    eventually(lambda: not repository.sh("pgrep -f 'sleep 65[4]' || true"), 20)
    assert (repository.root / "work.txt").exists()


def test_pi_offers_to_replace_a_busy_box_that_is_out_of_date(box):
    with box.start("exec", "--", "sh", "-c", "echo serving; exec sleep 600") as server:
        server.stdout.readline()
        box.configure(KIT + '[box]\nenv = { NEW = "1" }\n')
        for answer, is_replaced in (("", False), ("y", True)):
            with Terminal(box, "pi") as pi:
                assert "sleep 600" in pi.expect("[y/N]")
                pi.type(f"{answer}\r")
                pi.expect("pi-is-ready")
                assert box.json("status")["stale"] != is_replaced == (server.poll() is not None)
                pi.type("\x04")
                assert pi.status() == 0
