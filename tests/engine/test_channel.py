"""The channel to the desktop, with real pi, a real display, a real browser and a real login."""

import base64
import io
import json
import random
import re
import subprocess

import pytest
from PIL import Image

from devtools.obedient_model import ObedientModel
from tests.support import desktop
from tests.support.desktop import CHROMIUM, Browser, DesktopCases, script, started
from tests.support.packages import extension
from tests.support.ports import web_server
from tests.support.project import AGENT, run, write_files
from tests.support.servers import eventually, free_port
from tests.support.targets import Target
from tests.support.terminal import Terminal

READY = 'pi.on("session_start", (_, { ui }) => ui.setWidget("ready", ["pi-is-ready"]));'
QUIET = '[box]\nenv = { PI_OFFLINE = "1" }\n'
ON_GITHUB = "git remote add origin git@github.com:me/app.git"
WIDE = (40, 400)


@pytest.fixture(scope="module")
def screen():
    with desktop.session() as variables:
        yield variables


@pytest.fixture(scope="module")
def model(gateway):
    with ObedientModel(gateway) as running:
        yield running


@pytest.fixture(scope="module")
def shared(projects, kit, model):
    project = projects().copy_of(kit)
    project.image, project.model = kit.image, model.url.split("/")[2]
    files = {**model.pi_files(), "extensions/ready.ts": extension(READY)}
    project.seed({f".pi/agent/{name}": content for name, content in files.items()})
    yield project
    project.remove()


@pytest.fixture
def box(shared):
    return shared.local(QUIET)


@pytest.fixture
def target(box):
    return Target(box, [], box.sh, "/opt")


class TestHere(DesktopCases):
    pass


def picture():
    Image.frombytes("RGB", (300, 200), random.Random(1).randbytes(180_000)).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def pixels(content):
    return Image.open(io.BytesIO(content)).convert("RGB").tobytes()


def images_sent_to(model):
    return [base64.b64decode(each) for each in re.findall(r"data:image/png;base64,([\w+/=]+)", str(model.messages))]


def put_on_clipboard(screen, content, kind):
    command = ["xclip", "-display", screen["DISPLAY"], "-selection", "clipboard", "-t", kind]
    subprocess.run(command, input=content, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    eventually(lambda: run(*command, "-o", text=False, status=None).stdout == content)


@pytest.mark.journey
def test_ctrl_v_pastes_an_image_once_that_is_approved_and_never_text(box, screen, model):
    put_on_clipboard(screen, picture(), "image/png")
    with Terminal(box, "pi", env=screen, size=WIDE) as pi:
        pi.expect("pi-is-ready")
        pi.type("\x16")
        pi.expect("needs `clipboard = true` in [box]")
        write_files(box.root, {"pibox.local.toml": f"{QUIET}clipboard = true"})  # as the agent could
        pi.type("true\r")
        pi.expect("Done.")
        pi.type("\x16")
        pi.expect("needs `clipboard = true` in [box]")

        assert "without Ctrl-V" in box.pibox("trust").stdout
        pi.type("read \x16")
        pi.expect(".png")
        pi.type("\r")
        assert list(map(pixels, eventually(lambda: images_sent_to(model)))) == [pixels(picture())]

        put_on_clipboard(screen, b"hunter2", "UTF8_STRING")  # which xclip gives to whoever asks for an image
        pi.type("\x16")
        assert "hunter2" not in pi.expect("Your clipboard has no image")
        assert "can only read an image" in box.pibox("exec", "--", "xclip", "-o", status=1).stderr
    asking = ["exec", "--", "xclip", "-t", "image/png", "-o"]
    eventually(lambda: "with a terminal is attached" in box.pibox(*asking, env=screen, status=1).stderr)


def test_pi_gets_a_file_from_outside_the_workspace(box, model):
    write_files(box.home, {"my shot.png": picture(), "notes.txt": "from outside"})
    box.pibox("pi", "-p", "@~/my shot.png", f"@{box.home}/notes.txt", "true")
    assert list(map(pixels, images_sent_to(model))) == [pixels(picture())] and "from outside" in str(model.messages)
    (box.root / "planted.txt").symlink_to(box.home / "notes.txt")
    assert "not found" in box.pibox("pi", "-p", "@planted.txt", "true", status=1).stderr
    assert "the agent may have made it" in box.pibox("cp", "planted.txt", status=2).stderr
    (box.root / "planted.txt").unlink()


def test_notifications_name_their_sender_and_a_flood_is_cut_short(box, screen):
    flood = 'for n in $(seq 12); do notify-send -u low -h int:x:1 Done "<b>$n</b>" || echo refused $n; done'
    with started("dunst", env=box.env | screen):
        eventually(lambda: not run("dunstctl", "count", env=box.env | screen, status=None).returncode)
        with Terminal(box, "exec", "--", "sh", "-c", flood, env=screen) as shell:
            assert shell.status() == 0 and re.findall(r"refused (\d+)", shell.screen) == ["11", "12"]
        run("dunstctl", "close-all", env=box.env | screen)
        (shown,) = json.loads(run("dunstctl", "history", env=box.env | screen).stdout)["data"]
    assert {each["summary"]["data"] for each in shown} == {"pibox, project: Done"}
    assert {each["body"]["data"] for each in shown} == {f"&lt;b&gt;{number}&lt;/b&gt;" for number in range(1, 11)}


def test_what_would_reach_the_users_own_machine_is_refused(box, tmp_path):
    browser = Browser(tmp_path)
    with web_server("the user's own") as own, Terminal(box, "shell", env=browser.env, size=WIDE) as shell:
        port = own.server_port
        for address, reason in {
            "file:///etc/passwd": "begins with http:// or https://",
            f"http://localhost:{port}/": "Nothing in the box listens",
            f"http://127.0.0.2:{port}/": "on your own machine or network",
            f"https://login.test/?redirect_uri=http://localhost:{port}/": "which is in use on your machine",
        }.items():
            shell.type(f"xdg-open '{address}'\r")
            shell.expect(reason)
        assert browser.addresses == []
        shell.type(f"python3 -m http.server --bind=127.0.0.1 {port} & $BROWSER http://localhost:{port}/pibox.toml\r")
        shell.expect(f"The box's port {port} is at localhost:")
        assert browser.page() == (box.root / "pibox.toml").read_text()
        shell.type("kill %1; exit 0\r")
        assert shell.status() == 0 and own.asked == []


def test_an_mcp_login_finishes_by_itself_in_a_sealed_box_that_may_open_it_and_works_in_a_run(box, screen, tmp_path):
    port, browser = free_port(), Browser(tmp_path, CHROMIUM)
    with started(*script("mcp-login.mjs"), str(port)) as server:
        eventually(lambda: "listening" in server.stdout.readline())
        config = f"[seal]\nallow = ['{box.model}']\n{QUIET}host_ports = [{port}]\n"
        box.local(config).pibox("pi", "mcp", "add", "notes", "--url", f"http://127.0.0.1:{port}/mcp")
        with Terminal(box, "pi", "mcp", "login", "notes", env=browser.env, size=WIDE) as pi:
            pi.expect("needs `open_urls = true` in [box]")
            pi.type("\x03")
            assert pi.status() and browser.addresses == []
        box.local(f"{config}open_urls = true")
        with Terminal(box, "pi", "mcp", "login", "notes", env=browser.env) as pi:
            assert pi.status() == 0 and "Signed in to the MCP server" in browser.page()
        assert box.json("verify", "--connect")["mcp_servers"][0]["tools"] == ["whoami"]
        (login,) = json.loads(box.sh(f"cat {AGENT}/mcp-auth.json")).values()

        write_files(box.home, {".gitconfig": "[user]\nname = Test\nemail = test@example.com\n"})
        run("sh", "-ec", f"git init; git add pibox.toml; git commit -m One; {ON_GITHUB}", cwd=box.root, env=box.env)
        (done,) = box.json("run", f"pi mcp list; cat {AGENT}/mcp-auth.json; echo >new", "--name=one")["runs"]
    assert "whoami" in done["answer"]
    assert login["tokens"]["access_token"] in done["answer"] and login["tokens"]["refresh_token"] not in done["answer"]
    assert "git push origin pibox/one && gh pr create --fill --head pibox/one" in box.pibox("runs", "one").stdout
