"""The user's own [[checks]]."""

from __future__ import annotations

import json
import shlex
import subprocess
import sys
from pathlib import Path
from typing import Any

import pytest
from testinfra.host import Host

from .expected import advise, expected
from .settings import Settings
from .turn_result import PROMPTS, TurnResult
from .verdicts import Say, could_not_ask, fail, skipped

TIME_LIMIT = 120
OUTPUT_LIMIT = 2**30


def check_custom(
    custom: dict[str, Any], host: Host, settings: Settings, request: pytest.FixtureRequest, say: Say
) -> None:
    if custom["tool"] is not None:
        if not expected().prompts:
            skipped(f"A tool is called only by `{advise('verify', '--turn')}`.")
        _called(custom, request.getfixturevalue("turn"))
    elif custom["jq"] is not None:
        _query(custom["jq"], settings)
    else:
        _run(custom["run"], host)
    say(custom["jq"] or custom["run"] or f"pi called {custom['tool']}")


def _called(custom: dict[str, Any], turn: TurnResult) -> None:
    calls = [check for check in expected().checks if check["tool"]]
    step, tool = PROMPTS + calls.index(custom), custom["tool"]
    if not turn.of_step(step, "request"):
        could_not_ask(f"pi did not get as far as calling {tool}.")
    if not (results := turn.of_step(step, "result")):
        hook = turn.running_hook()
        waiting = f"A {hook['hook']} hook of {expected().owner(hook['file'])}" if hook else tool
        fail(f"{waiting} did not return: {turn.end}.")
    text, wanted = results[0]["text"], custom["contains"]
    # Otherwise pi's own "Tool X not found" could pass for the tool's answer.
    if not turn.of_step(step, "executed"):
        fail(f"pi did not run {tool}: {text[:600]}")
    if wanted is None and results[0]["is_error"]:
        fail(f"{tool} gave an error: {text[:600]}")
    if wanted is not None and wanted not in text:
        fail(f"The result of {tool} does not contain {json.dumps(wanted, ensure_ascii=False)}: {text[:600]}")


def _query(program: str, settings: Settings) -> None:
    # jq runs on the host, whose environment holds the user's keys.
    request = {"program": f"def env: {{}}; {{}} as $ENV | limit(2; (\n{program}\n))", "input": settings.as_json()}
    command = [sys.executable, "-P", str(Path(__file__).with_name("limited_jq.py"))]
    done = subprocess.run(command, input=json.dumps(request), capture_output=True, text=True, check=True)
    answer = json.loads(done.stdout)
    if "stopped" in answer:
        fail(f"{program} {answer['stopped']}.")
    if "error" in answer:
        fail(f"{program}: {answer['error']}")
    if answer["results"] != ["true"]:
        fail(f"{program} gave {', '.join(answer['results']) or 'nothing'}. It must give exactly one true.")


def _run(command: str, host: Host) -> None:
    script = Path(__file__).with_name("limited_run.py").read_text("utf-8")
    limited = [expected().python, "-IS", "-c", script, command, str(TIME_LIMIT), str(OUTPUT_LIMIT)]
    done = host.run(shlex.join(limited), timeout=TIME_LIMIT + 30)
    answer = {"status": done.rc, "exceeded": None, "output": done.stderr} if done.rc else json.loads(done.stdout)
    if answer["exceeded"] == "time":
        ending = f"did not finish in {TIME_LIMIT} s"
    elif answer["exceeded"] == "output":
        ending = f"printed more than the limit of {OUTPUT_LIMIT // 2**20} MiB"
    else:
        ending = f"exited with status {answer['status']}"
    if answer["status"]:
        fail(f"`{command}` {ending}. {answer['output'].strip()[-600:]}".strip())
