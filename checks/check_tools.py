"""Checks the programs in [tools], and the browser."""

from __future__ import annotations

import posixpath
import re
from typing import Any

from testinfra.host import Host

from .expected import advise, expected
from .verdicts import Say, fail, warn

MAIN_PROGRAMS = {"nodejs": "node", "openjdk": "java", "postgresql": "postgres", "rust": "rustc"}
TIME_LIMIT = 60
LOAD_A_PAGE = f"""
folder=$(mktemp -d) && cd "$folder" || exit
echo '<script>document.write("<p>" + 6 * 7 + "</p>")</script>' >page.html
HOME=$folder timeout {TIME_LIMIT} %s --headless --disable-background-networking --disable-component-update \\
    --no-first-run --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir="$folder/profile" --dump-dom page.html
rm -rf "$folder"
"""
# It runs in an empty folder, in case the program takes a word for a file's name.
RUN = """
import subprocess, sys, tempfile
with tempfile.TemporaryDirectory() as folder:
    for word in ("--version", "version", "-version", "--help"):
        try:
            done = subprocess.run(
                [sys.argv[1], word], cwd=folder, input=b"", capture_output=True, timeout=int(sys.argv[2])
            )
        except subprocess.TimeoutExpired:
            sys.exit(f"It did not end in {sys.argv[2]} s.")
        output = (done.stdout + done.stderr).decode("utf-8", "replace").strip()[:300]
        if done.returncode == 0:
            print(output.partition("\\n")[0])
            sys.exit(0)
        if not 0 < done.returncode < 126 or "not found" in output or "Traceback" in output:
            sys.exit(output or f"It exited with status {done.returncode}.")
sys.exit(2)
"""


def check_runs(tool: dict[str, Any], host: Host, say: Say) -> None:
    name, prefix = tool["name"], f"{expected().opt}/pibox/tools/{tool['name']}"
    installed = {file.removesuffix(".json") for file in _names(host, f"{prefix}/conda-meta") if file.endswith(".json")}
    programs = _names(host, f"{prefix}/.pibox-bin")
    if not programs:
        fail(f"It is not installed. Run `{advise('up')}`.")
    if installed not in [set(map(_without_ending, files)) for files in tool["builds"]]:
        fail(f"What is installed is not what pibox.lock pins. Run `{advise('up')}`.")
    wanted = MAIN_PROGRAMS.get(name, name)
    program = wanted if wanted in programs else min(programs, key=len)
    _require_first_on_path(host, program, f"{prefix}/.pibox-bin/{program}")
    done = host.run("%s -IS -c %s %s %s", expected().python, RUN, program, str(TIME_LIMIT))
    if done.rc == 2:
        warn(f"{program} starts, but it accepts neither --version nor --help.")
    if done.rc:
        fail(f"{program} does not run: {done.stderr.strip()}")
    say(done.stdout.strip() or f"{program} runs")


def check_browser(browser: str, host: Host, say: Say) -> None:
    done = host.run(LOAD_A_PAGE, browser, timeout=TIME_LIMIT + 10)
    if "<p>42</p>" not in done.stdout:
        fail(f"{browser} does not load a page: {done.stderr.strip()[-300:] or 'it showed nothing.'}")
    say("it loads a page, and runs its script")


def _names(host: Host, folder: str) -> list[str]:
    return list(host.file(folder).listdir()) if host.file(folder).is_directory else []


def _without_ending(file: str) -> str:
    return re.sub(r"\.(conda|tar\.bz2)$", "", posixpath.basename(file))


def _require_first_on_path(host: Host, program: str, launcher: str) -> None:
    """A profile may print anything, so only the marked line counts. A shim passes on to the next on PATH."""
    script = 'echo; found=$(PATH=$(echo "$PATH" | sed s,/opt/pibox/shims:,,); command -v "$0"); '
    script += '[ "$found" -ef "$1" ] && echo "it is ours" || echo "it is ${found:-none}"'
    for shell in ("sh -c",) if expected().native else ("bash -c", "bash -lc"):
        lines = host.run(f"{shell} %s %s %s", script, program, launcher).stdout.splitlines()
        first = next((line.removeprefix("it is ") for line in reversed(lines) if line.startswith("it is ")), "none")
        if first != "ours":
            fail(f"The first {program} on PATH ({shell}) is {first}, and not the one from [tools].")
