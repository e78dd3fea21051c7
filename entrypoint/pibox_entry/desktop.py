"""The box's end of the channel to the user's desktop, and the programs that use it.

A request is one line of JSON. Its answer is a line with `refusal`, `note` and `size`, followed by that many bytes.
Nothing here decides anything, because the agent could replace it. The pibox at the other end does.
"""

from __future__ import annotations

import argparse
import glob
import json
import os
import re
import select
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from .protocol import REQUEST_LIMIT

SOCKETS = "/dev/shm/pibox/desktop-"
ANSWER_TIME, LISTEN_TIME = 30, 3
PASTE_TIME = 2.8  # pi gives up after 3 s, without a word
NO_TERMINAL = "No `pibox pi`, `shell` or `exec` with a terminal is attached to the box."
OWN_SERVER = re.compile(r"(?i)https?://(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?]):(\d+)")


class Refused(Exception):
    pass


def _serve(session: str) -> None:
    """Passes on one request at a time, until pibox closes stdin."""
    os.makedirs(os.path.dirname(SOCKETS), exist_ok=True)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(SOCKETS + session)
        listener.listen(16)
        try:
            while 0 not in select.select([listener.fileno(), 0], [], [])[0] and _pass_on(listener.accept()[0]):
                pass
        finally:
            os.unlink(SOCKETS + session)


def _pass_on(client: socket.socket) -> bool:
    """Returns whether pibox is still there."""
    with client, suppress(OSError):
        client.settimeout(LISTEN_TIME)
        if (request := client.makefile("rb").readline(REQUEST_LIMIT)).endswith(b"\n"):
            sys.stdout.buffer.write(request)
            sys.stdout.buffer.flush()
            if not (head := sys.stdin.buffer.readline()):
                return False
            client.sendall(head + sys.stdin.buffer.read(json.loads(head)["size"]))
    return True


def _connect() -> socket.socket:
    """Takes this command's own terminal, or else the newest, as for a pi that was detached."""
    session, _, process = os.environ.get("PIBOX_TERMINAL", "").partition("-")
    own, deadline = SOCKETS + session, time.monotonic() + ANSWER_TIME / 3
    while process and os.path.exists(f"/proc/{process}") and not os.path.exists(own) and time.monotonic() < deadline:
        time.sleep(0.02)  # pibox opens the channel a moment after the command
    for path in [own, *sorted(glob.glob(f"{SOCKETS}*"), key=os.path.getmtime, reverse=True)]:
        channel = socket.socket(socket.AF_UNIX)
        if not channel.connect_ex(path):
            return channel
        channel.close()
    raise Refused(NO_TERMINAL)


def _ask(kind: str, seconds: float = ANSWER_TIME, **arguments: object) -> bytes:
    if len(request := json.dumps({"kind": kind, **arguments}).encode() + b"\n") > REQUEST_LIMIT:
        raise Refused(f"The request is over the limit of {REQUEST_LIMIT >> 10} KiB.")
    try:
        with _connect() as channel:
            channel.settimeout(seconds)
            channel.sendall(request)
            head, _, content = channel.makefile("rb").read().partition(b"\n")
        answer = json.loads(head)
    except (OSError, ValueError):
        raise Refused("Your machine did not answer in time.") from None
    if answer["refusal"]:
        raise Refused(answer["refusal"])
    if answer["note"]:
        _tell(answer["note"])
    return content


def _tell(text: str) -> None:
    """The program that called usually discards the output, so the user's screen gets the text too."""
    text = "".join(filter(str.isprintable, text))
    sys.stderr.write(f"pibox: {text}\n")
    if sys.stderr.isatty():
        return
    with suppress(KeyError, OSError), socket.socket(socket.AF_UNIX) as screen:
        screen.connect(os.environ["PIBOX_SCREEN"])  # see vendor/notices.mjs
        screen.sendall(text.encode())
        return
    process = os.getpid()
    with suppress(OSError):
        while process > 1:
            _, parent, _, _, device, *_ = Path(f"/proc/{process}/stat").read_bytes().rpartition(b")")[2].split()
            if int(device):
                terminal = os.open(f"/dev/pts/{os.minor(int(device))}", os.O_WRONLY | os.O_NOCTTY)
                os.write(terminal, f"\r\npibox: {text}\r\n".encode())
                return
            process = int(parent)


def _fail(text: str) -> NoReturn:
    _tell(text)
    sys.exit(1)


def _listens_on(port: int) -> bool:
    """It does not connect, because some servers answer only one request. Others call before they listen."""
    deadline = time.monotonic() + LISTEN_TIME
    while time.monotonic() < deadline:
        tables = "".join(Path(file).read_text() for file in glob.glob("/proc/net/tcp*"))
        if re.search(rf":{port:04X} 0+:0000 0A ", tables):
            return True
        time.sleep(0.1)
    return False


def _open(url: str = "", *_: str) -> None:
    if not url or url.startswith("-"):
        sys.exit("Usage: xdg-open URL. It opens an http or https address in the user's browser.")
    if (server := OWN_SERVER.match(url)) and not _listens_on(int(server[2])):
        _fail(f"Nothing in the box listens on port {server[2]}, so {url} was not opened.")
    try:
        _ask("open", url=url)
    except Refused as refusal:
        if url.lower().startswith(("http:", "https:")):
            _fail(f"{refusal} Open this on your own machine: {url}")
        is_a_file = url.startswith("file:") or os.path.exists(url)
        _fail(f"{refusal}{' To copy a file to your machine, run: pibox cp box:PATH' if is_a_file else ''}")


def _xclip(*arguments: str) -> None:
    if os.environ.get("DISPLAY") and os.path.exists("/usr/bin/xclip"):  # a test has a display of its own
        os.execv("/usr/bin/xclip", ["xclip", *arguments])
    if {"-o", "-out"}.isdisjoint(arguments) or {"TARGETS", "image/png"}.isdisjoint(arguments):
        sys.exit("pibox: A box can only read an image from the clipboard: xclip -selection clipboard -t image/png -o")
    try:
        # pi allows one second for the list, so it does not travel.
        sys.stdout.buffer.write(b"image/png\n" if "TARGETS" in arguments else _ask("image", PASTE_TIME))
    except Refused as refusal:
        _fail(f"{refusal} To show pi a file, run on your machine: pibox cp FILE")


def _notify(*arguments: str) -> None:
    parser = argparse.ArgumentParser("notify-send", description="Shows a notification on the user's desktop.")
    for flags in ("-u --urgency", "-t --expire-time", "-a --app-name", "-i --icon", "-c --category", "-r --replace-id"):
        parser.add_argument(*flags.split(), help="ignored")
    parser.add_argument("summary")
    parser.add_argument("body", nargs="?", default="")
    given = parser.parse_known_intermixed_args([re.sub("^-h$", "-i", each) for each in arguments])[0]  # -h is a hint
    try:
        _ask("notify", title=given.summary[:200], body=given.body[:1000])
    except Refused as refusal:
        sys.exit(f"pibox: {refusal}")


COMMANDS = {"serve": _serve, "open-url": _open, "xdg-open": _open, "xclip": _xclip, "notify-send": _notify}
