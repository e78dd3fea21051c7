"""ssh_exec.py SETTINGS COMMAND...: runs a command on a host as if it were here. SETTINGS is JSON.

ssh hands one line of text to the user's login shell, which may be fish or csh, and whose rc file may print. So the
command travels in a form that every shell reads alike, and its output counts only from a marker on.
"""

import json
import os
import re
import select
import shlex
import signal
import subprocess
import sys
import threading
import time

LOST = 255
PING_TIMEOUT = 30
# Where a NAS or a Mac keeps docker and python3, and an ssh command's PATH does not look.
MORE_PATH = "/usr/local/bin:/opt/homebrew/bin:/snap/bin:/opt/bin"


def escaped(content: bytes) -> str:
    """Returns a printf format for `content`, in which no shell finds a special character."""
    return re.sub(rb"^-|[^\w ./:=,@+-]", lambda found: b"\\%03o" % found[0][0], content).decode()


def for_any_shell(script: str) -> str:
    text = escaped(os.fsencode(f'export PATH="$PATH:{MORE_PATH}"; {script}'))
    return f"""exec /bin/sh -c 'eval "$(printf "{text}")"'"""


def marked(command: list[str] | tuple[str, ...], marker: str) -> str:
    return f"printf {marker}; printf {marker} >&2; exec {shlex.join(command)}"


def _pass_on(source: int, sink: int, marker: bytes) -> None:
    before = b""
    while marker not in before and (block := os.read(source, 2**16)):
        before = before[-(2**16) :] + block
    # With no marker, the command never started, and what ssh or the shell said is the reason.
    block, sink = (before.partition(marker)[2], sink) if marker in before else (before, 2)
    try:
        while block or (block := os.read(source, 2**20)):
            select.select([], [sink], [])
            block = block[os.write(sink, block) :]
    except BrokenPipeError:
        os.close(source)


def _watch(ping: list[str]) -> None:
    """Ends this process if the connection hangs. The user's own ControlMaster may have no keep-alive."""
    while True:
        time.sleep(PING_TIMEOUT / 6)
        quiet = subprocess.DEVNULL
        try:
            subprocess.run(ping, stdin=quiet, stdout=quiet, stderr=quiet, timeout=PING_TIMEOUT)
        except subprocess.TimeoutExpired:
            os.kill(os.getpid(), signal.SIGTERM)


def main(settings_json: str, *command: str) -> None:
    settings = json.loads(settings_json)
    ssh, destination = settings["ssh"], ["--", settings["destination"]]
    if settings["terminal"]:
        os.execvp("ssh", [*ssh, "-tt", "-q", *destination, for_any_shell(f"exec {shlex.join(command)}")])
    marker = os.urandom(8).hex()
    script = for_any_shell(marked(command, marker))
    client = subprocess.Popen([*ssh, "-T", *destination, script], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    assert client.stdout and client.stderr

    def leave(*_: object) -> None:
        client.kill()
        os._exit(LOST)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, leave)
    streams = ((client.stdout.fileno(), 1), (client.stderr.fileno(), 2))
    passing = [threading.Thread(target=_pass_on, args=(*ends, marker.encode())) for ends in streams]
    watching = [threading.Thread(target=_watch, args=([*ssh, "-T", *destination, "exit"],))]
    for thread in passing + (watching if settings["watch"] else []):
        thread.start()
    for thread in passing:
        thread.join()
    os._exit(client.wait() if client.wait() >= 0 else LOST)


if __name__ == "__main__":
    main(*sys.argv[1:])
