"""The user's browser, clipboard and notifications. Only the last differ on a Mac, and the libraries do the rest."""

import html
import os
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Any

from pibox.core import process
from pibox.core.errors import StepFailed
from pibox.system import machine

IMAGE_LIMIT = 32 * 2**20
OPENING_TIME, ANSWER_TIME = 1, 10
# Both run apart, because a browser or a clipboard's owner may never answer, and may write to the terminal.
OPEN = "import sys, webbrowser; sys.exit(not webbrowser.open(sys.stdin.read()))"
# The owner of a clipboard may answer with its text. Only pixels are passed on, and no format that is text is read.
PASTE = """
import sys
from PIL import Image, ImageGrab
Image.init()
Image.ID[:] = ["PNG", "JPEG", "GIF", "BMP", "WEBP"]
try:
    image = ImageGrab.grabclipboard().convert("RGBA")
except NotImplementedError:
    sys.exit(127)
colours, image.info = image.info.get("icc_profile"), {}
image.save(sys.stdout.buffer, "PNG", compress_level=2, icc_profile=colours)
"""
NO_BROWSER = "pibox found no browser on your machine. You can name one in the variable BROWSER."
ON_A_MAC = "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run"


def _failure(message: str) -> StepFailed:
    return StepFailed("desktop", message)


def _has_a_screen() -> bool:
    return sys.platform == "darwin" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY")))


def require_browser() -> None:
    if not (_has_a_screen() or os.environ.get("BROWSER")):
        raise _failure(NO_BROWSER)


def open_in_browser(url: str) -> None:
    """Without TERM, Python tries no browser that would take over the terminal."""
    variables = {name: value for name, value in os.environ.items() if name != "TERM"}
    streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    command = [sys.executable, "-IS", "-c", OPEN]
    opener = machine.HERE.spawn(command, env=variables, cwd="/", start_new_session=True, **streams)
    with suppress(subprocess.TimeoutExpired):  # it may be waiting for the browser to close
        opener.communicate(url.encode(), OPENING_TIME)
    if opener.returncode:
        raise _failure(NO_BROWSER)
    threading.Thread(target=opener.wait, daemon=True).start()


def clipboard_image() -> bytes:
    """Returns it as a PNG."""
    if not _has_a_screen():
        raise _failure("pibox runs without a display, as it does over ssh, so it has no clipboard to read.")
    done = process.run([sys.executable, "-P", "-c", PASTE], timeout=ANSWER_TIME, check=False, cwd="/")
    if done.status == 127:
        raise _failure("To read the clipboard, your machine needs wl-clipboard on Wayland, or xclip on X11.")
    if done.status:
        raise _failure("Your clipboard has no image. Text is pasted with your terminal's own key.")
    if len(done.stdout) > IMAGE_LIMIT:
        raise _failure(f"The image is over the limit of {IMAGE_LIMIT >> 20} MiB.")
    return done.stdout


def notify(title: str, body: str) -> None:
    """The title must not begin with a dash."""
    markup = html.escape(body, quote=False).replace("\\", "\\\\")  # notify-send reads both in a body
    is_a_mac = sys.platform == "darwin"
    command = ["osascript", "-e", ON_A_MAC, title, body] if is_a_mac else ["notify-send", "--", title, markup]
    if not shutil.which(command[0]):
        raise _failure(f"Your machine has no {command[0]}.")
    if process.run(command, timeout=ANSWER_TIME, check=False).status:
        raise _failure("Your desktop did not show the notification.")
