"""The user's own [[checks]]."""

from __future__ import annotations

import json
import shlex
from typing import Any

from testinfra.host import Host

from .expected import expected
from .settings import Settings
from .verdicts import Say, fail

TIME_LIMIT = 120
# A Mac has no `timeout`.
LIMITED = f"""
import os, subprocess, sys
command = subprocess.Popen(["bash", "-o", "pipefail", "-c", sys.argv[1]], stderr=1, start_new_session=True)
try:
    status = command.wait({TIME_LIMIT})
except subprocess.TimeoutExpired:
    os.killpg(command.pid, 9)
    status = 124
sys.exit(status if status >= 0 else 128 - status)
"""


def check_custom(custom: dict[str, Any], host: Host, settings: Settings, say: Say) -> None:
    if custom["jq"] is not None:
        _query(custom["jq"], settings)
    else:
        _run(custom["run"], host)
    say(custom["jq"] or custom["run"])


def _query(program: str, settings: Settings) -> None:
    try:
        # jq runs on the host, whose environment holds the user's keys.
        results = settings.query(f"def env: {{}}; {{}} as $ENV | limit(2; (\n{program}\n))")
    except ValueError as error:
        fail(f"{program}: {error}")
    if len(results) != 1 or results[0] is not True:
        fail(
            f"{program} gave {', '.join(json.dumps(result)[:200] for result in results) or 'nothing'}. It must "
            "give exactly one true."
        )


def _run(command: str, host: Host) -> None:
    done = host.run(shlex.join([expected().python, "-IS", "-c", LIMITED, command]), timeout=TIME_LIMIT + 30)
    if done.rc:
        ending = f"did not finish in {TIME_LIMIT} s" if done.rc == 124 else f"exited with status {done.rc}"
        fail(f"`{command}` {ending}. {(done.stdout + done.stderr).strip()[-600:]}".strip())
