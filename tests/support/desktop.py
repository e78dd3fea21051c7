"""A user's desktop: a display, a clipboard, notifications, a browser and an editor. None is this machine's own."""

import shlex
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from devtools import debian
from devtools.programs import from_npm
from tests.support.project import write_files
from tests.support.servers import eventually, free_port
from tests.support.terminal import Terminal

PACKAGES = {"Xvfb": "xvfb", "xclip": "xclip", "notify-send": "libnotify-bin", "dunst": "dunst"}
PACKAGES |= {"dbus-daemon": "dbus-daemon", "chromium": "chromium"}
FROM_NPM = ("oidc-provider@9.16", "@modelcontextprotocol/sdk@1.32", "@agentclientprotocol/sdk@0.26")
CHROMIUM = (
    "chromium --headless --no-sandbox --no-proxy-server --disable-background-networking --dump-dom "
    "--host-resolver-rules='MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1' --user-data-dir=profile"
)


def script(name):
    """Returns the command for one of the scripts beside this file, next to the packages that it imports."""
    node, folder = from_npm("desktop", *FROM_NPM)
    return [node, shutil.copy(Path(__file__).with_name(name), folder)]


@contextmanager
def started(*command, **options):
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def session():
    """Yields its variables."""
    debian.install(PACKAGES)
    with (
        started("Xvfb", "-displayfd", "1", "-noreset") as display,
        started("dbus-daemon", "--session", "--print-address") as bus,
    ):
        address = bus.stdout.readline().strip()
        yield {"DISPLAY": f":{display.stdout.readline().strip()}", "DBUS_SESSION_BUS_ADDRESS": address}


class Browser:
    """It keeps each address, and the page at which that has ended."""

    def __init__(self, folder, program="curl --silent --globoff --noproxy '*'"):
        self.folder, here = folder / "browser", shlex.quote(str(folder / "browser"))
        steps = f'#!/bin/sh\ncd {here}; echo "$1" >>addresses; {program} "$1" >page.$$; mv page.$$ page\n'
        write_files(self.folder, {"open": steps, "addresses": ""})
        (self.folder / "open").chmod(0o755)
        self.env = {"BROWSER": str(self.folder / "open")}

    @property
    def addresses(self):
        return (self.folder / "addresses").read_text().split()

    def page(self):
        eventually((self.folder / "page").exists)
        text = (self.folder / "page").read_text()
        (self.folder / "page").unlink()
        return text


class DesktopCases:
    """They hold for a box anywhere. A subclass has a `target`."""

    def test_a_server_in_the_box_is_opened_here_while_the_terminal_lasts(self, target, tmp_path):
        browser, port = Browser(tmp_path), free_port()
        serving = f"cd $(mktemp -d); echo in the box >page; python3 -m http.server --bind=127.0.0.1 {port} &"
        opening = f"xdg-open http://localhost:{port}/page; read line; kill $!"
        with Terminal(target.project, "exec", *target.flags, "bash", "-c", serving + opening, env=browser.env) as shell:
            assert browser.page() == "in the box\n" and browser.addresses == [f"http://localhost:{port}/page"]
            shell.type("\r")
            assert shell.status() == 0
        assert subprocess.run(["curl", "--silent", "--noproxy", "*", *browser.addresses]).returncode == 7
        eventually(lambda: "desktop.serve" not in target.pibox("exec", "--", "ps", "-eww", "-o", "args").stdout)

    def test_files_are_copied_in_and_out(self, target, tmp_path):
        content = bytes(range(256)) * 9000
        write_files(tmp_path, {"a b/c/é.bin": content})
        (copied,) = target.json("cp", tmp_path / "a b")["copied"]
        assert copied == {"from": f"{tmp_path}/a b", "to": "box:/home/developer/inbox/a b"}
        target.pibox("cp", "box:~/inbox/a b", tmp_path / "back")
        assert (tmp_path / "back/c/é.bin").read_bytes() == content
        failed = target.json("cp", "box:/none", tmp_path, status=1)
        assert failed["error"]["message"] == "In the box: There is no /none."
        target.pibox("exec", "--", "rm", "-r", "/home/developer/inbox")
