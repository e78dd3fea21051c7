"""The quick start: examples/starter in a box, or natively where no engine can make one, and one real tool call."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

from pibox.cli import everyday
from pibox.command.selector import TargetSelector
from pibox.core.errors import BadInput, StepFailed, Unreachable
from pibox.features.box import entering
from pibox.features.projects.tasks import set_up
from pibox.project import trust
from pibox.project.config.project import load_project
from pibox.project.trust.needs import wanted
from pibox.project.workspace import find_workspace
from pibox.system.console import Result, printable, tell
from pibox.system.engine import engine_on
from pibox.system.machine import HERE

ROOT = Path(__file__).resolve().parents[1]
HOME = ROOT / ".demo"
# Of all that the starter has a native install run. A box can edit the starter, and such an edit is not approved here.
SHIPPED = "5b4af6653b029e251a6d77b4ab772c5736b103b687460ec52156bc47f2772317"
NO_IMAGE = ("base-unreachable", "bootstrap", "registry-unreachable")
CALL = {"name": "process", "input": {"action": "start", "name": "greeting", "command": "echo hello from pibox"}}
TURN = """
folder=$(mktemp -d); trap 'rm -rf "$folder"' EXIT
cat >"$folder/model.mjs"
PI_OFFLINE=1 PI_TELEMETRY=0 MOCK_CALLS=$1 pi --no-session -e "$folder/model.mjs" --provider mock --model mock -p Go
"""


def demo(*, native: bool, open_pi: bool) -> Result:
    os.environ["PIBOX_CONFIG"] = str(ROOT / "examples/starter/pibox.toml")
    os.environ.pop("PIBOX_TRUST", None)
    os.environ["XDG_CONFIG_HOME"] = str(HOME / ".config")  # so no personal file has a say
    result = None if native else _in_a_box()
    flags = [] if result else ["--native"]
    result = result or _natively()
    if result.error:
        return result
    if open_pi:
        return Result(status=entering.run("pi", everyday.parse("pi", flags)))
    end = "To remove it all: rm -r .demo" if flags else "To stop the box: ./dev down"
    again = shlex.join(["./dev", "demo", *flags, "--pi"])
    return result.then(Result(_tool_call(flags))).then(
        Result(f"To work with this pi and a model of your own: {again}\n{end}")
    )


def _in_a_box() -> Result | None:
    try:
        engine_on(HERE).require()
        return set_up(TargetSelector(), locked=True)
    except Unreachable as error:
        if error.code != "no-engine":
            raise
        tell("No Docker engine answers here.")
    except StepFailed as error:
        if error.code not in NO_IMAGE:
            raise
        tell(f"The engine here cannot build a box. {error.message}\n{error.hint}")
    return None


def _natively() -> Result:
    tell(f"Setting the starter up natively, with {HOME} as its home. Your own ~/.pi and ~/.ssh are not touched.")
    if not any(name.lower() == "npm_config_userconfig" for name in os.environ):
        os.environ["NPM_CONFIG_USERCONFIG"] = str(Path.home() / ".npmrc")
    for name in ("PI_CODING_AGENT_DIR", "XDG_DATA_HOME", "XDG_STATE_HOME", "XDG_CACHE_HOME"):
        os.environ.pop(name, None)
    HOME.mkdir(exist_ok=True)
    os.environ["HOME"] = str(HOME)
    if starter_digest() != SHIPPED:
        message = "examples/starter is not as it was shipped, so the demo does not approve it."
        raise BadInput("not-approved", message, "Restore it with git, or look it over and run: ./dev setup --native")
    trust.approve(load_project(find_workspace()))
    return set_up(TargetSelector(native=True), locked=True)


def starter_digest() -> str:
    found = wanted(load_project(find_workspace()), {}, native=True)
    granted = json.dumps([found["grants"], found["native"]], sort_keys=True)
    return hashlib.sha256(granted.encode()).hexdigest()


def _tool_call(flags: list[str]) -> str:
    tell("Having a scripted model call a tool")
    command = [str(Path(sys.executable).with_name("pibox")), "exec", *flags, "--", "sh", "-ec", TURN, "sh"]
    model = Path(__file__).with_name("scripted-model.mjs").read_text("utf-8")
    done = subprocess.run([*command, json.dumps([CALL])], input=model, capture_output=True, text=True, timeout=300)
    answer = json.loads(done.stdout) if not done.returncode and done.stdout.startswith("{") else {}
    if CALL["name"] not in answer.get("offered", []) or not answer["results"]:
        raise StepFailed("demo", f"pi did not make the call: {(done.stderr or done.stdout).strip()[-1500:]}")
    lines = [
        "One real tool call. The model is a built-in script and no AI, so it needs no key. pi and the tool are real.",
        f"  pi offered the model   {', '.join(answer['offered'])}",
        f"  scripted model called  {CALL['name']} {json.dumps(CALL['input'])}",
        "  the tool answered      " + answer["results"][0].strip().replace("\n", "\n" + " " * 25),
    ]
    return printable("\n".join(lines))
