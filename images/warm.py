"""A build step that starts pi on the packages at their final paths, and keeps what it compiled.

warm.py TIMEOUT NAME   transpiles one package, which settings.json beside this file registers
warm.py TIMEOUT        starts from those results, and fills every cache for all the packages of manifest.json

Standard library of Python 3.9 only. Extensions run as nobody, in a home that is thrown away. If pi does not start,
the probe that follows the build names the cause.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
BAKED = Path("/var/cache/pibox")
SCRATCH = Path("/tmp/pibox-warm")
START_CACHE = "/opt/pibox/start-cache.mjs"
NOBODY = 65534
COMPARED = ("tools", "commands", "flags", "hooks", "skills", "extensions")
CONVERGE = """
import sys; sys.path.append("/opt/pibox/lib")
from pibox_entry import converge, manifest, places
converge.converge(manifest.read_manifest(sys.argv[1]), places.Places.of_this_user())
"""


def tell(**event: str) -> None:
    sys.stdout.write(f"::pibox {json.dumps(event)}\n")
    sys.stdout.flush()


def as_nobody(*arguments: str, **variables: str) -> str:
    home = SCRATCH / "home"
    places = {"HOME": str(home), "PI_CODING_AGENT_DIR": f"{home}/agent", "TMPDIR": f"{SCRATCH}/tmp"}
    command = ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", sys.executable, "-IS", *arguments]
    # A run has one more extension, which is compiled here too.
    environment = {**os.environ, **places, "PIBOX_SPENDING": os.devnull, **variables}
    return subprocess.run(command, cwd=home, env=environment, stdout=subprocess.PIPE, encoding="utf-8").stdout


def what_pi_loads(timeout: str, **variables: str) -> set[tuple[str, str, str]] | None:
    """Starts pi in a new home. Returns the kind, name and file of all that it loaded, or None if it did not start."""
    shutil.rmtree(SCRATCH / "home", ignore_errors=True)
    for folder in (SCRATCH / "home", SCRATCH / "home/agent", SCRATCH / "tmp"):
        folder.mkdir(parents=True, exist_ok=True)
        os.chown(folder, NOBODY, NOBODY)
    if (HERE / "settings.json").exists():
        as_nobody("-c", "import shutil, sys; shutil.copy(sys.argv[1], 'agent')", f"{HERE}/settings.json")
    else:
        as_nobody("-c", CONVERGE, f"{HERE}/manifest.json")
    answer = as_nobody(f"{HERE}/ask_pi.py", (HERE / "probe.mjs").read_text("utf-8"), timeout, **variables)
    events = json.loads(answer)["events"] if answer else []
    report = next((event["report"] for event in events if "report" in event), None)
    if not report:
        return None
    loaded = {(kind, item["name"], item["file"]) for kind in COMPARED for item in report[kind]}
    thrown = {("errors", "", event["thrown"]["file"]) for event in events if "thrown" in event}
    return {each for each in loaded | thrown if not each[2].startswith(f"{SCRATCH}/tmp/")}  # without the probe itself


def keep(cache: str) -> None:
    if (SCRATCH / "tmp" / cache).is_dir():
        subprocess.run(["cp", "-R", f"{SCRATCH}/tmp/{cache}", str(BAKED)], check=True)
        subprocess.run(["chmod", "-R", "a+rX,go-w", str(BAKED / cache)], check=True)


def add_start_cache(roots: list[str], timeout: str) -> None:
    """Records one start. The record is kept only if pi loads the same with it as without it."""
    hook = Path("/opt/pi/one-pi.mjs")
    plain = hook.read_bytes()
    shutil.copyfile(HERE / "start-cache.mjs", START_CACHE)
    hook.write_bytes(plain + f'import "{START_CACHE}";\n'.encode())
    recording = json.dumps({"folder": f"{SCRATCH}/tmp/start", "roots": ["/opt/pi", *roots]})
    if without := what_pi_loads(timeout, PIBOX_RECORD_START=recording):
        keep("start")
        differences = without ^ (what_pi_loads(timeout) or set())
        if not differences:
            return
        files = ", ".join(sorted({file for _, _, file in differences if file.startswith("/")})[:3])
        tell(
            warning=f"pi loaded {files} differently with pibox's start-up cache, so the image goes without that cache."
        )
    hook.write_bytes(plain)
    os.unlink(START_CACHE)
    shutil.rmtree(BAKED / "start", ignore_errors=True)


def transpile(timeout: str, name: str) -> None:
    tell(step=f"Warming the cache of {name}")
    what_pi_loads(timeout)
    keep("jiti")


def warm_all(timeout: str) -> None:
    tell(step="Warming pi's cache")
    if (BAKED / "jiti").is_dir():
        shutil.copytree(BAKED / "jiti", SCRATCH / "tmp/jiti")
        subprocess.run(["chown", "-R", f"{NOBODY}:{NOBODY}", f"{SCRATCH}/tmp"], check=True)
    if roots := json.loads((HERE / "fixed.json").read_bytes()):
        add_start_cache(roots, timeout)
    else:
        what_pi_loads(timeout)
    keep("jiti")
    keep("node-compile-cache")
    for folder in BAKED.glob("node-compile-cache/*"):  # a box uses Node's cache in place
        folder.chmod(0o777)
    shutil.rmtree(SCRATCH)
    shutil.rmtree(HERE)


if __name__ == "__main__":
    BAKED.mkdir(parents=True, exist_ok=True)
    transpile(*sys.argv[1:]) if sys.argv[2:] else warm_all(sys.argv[1])
