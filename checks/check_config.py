"""The user's own [[checks]]."""

from __future__ import annotations

import json
from typing import Any

from testinfra.host import Host

from .settings import Settings
from .verdicts import Say, fail

TIME_LIMIT = 120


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
        fail(f"{program} gave {', '.join(json.dumps(result)[:200] for result in results) or 'nothing'}, not one true.")


def _run(command: str, host: Host) -> None:
    done = host.run("timeout -k 5 %s bash -o pipefail -c %s 2>&1", str(TIME_LIMIT), command, timeout=TIME_LIMIT + 30)
    if done.rc:
        ending = f"did not finish in {TIME_LIMIT} s" if done.rc == 124 else f"exited with status {done.rc}"
        fail(f"`{command}` {ending}. {done.stdout.strip()[-600:]}".strip())
