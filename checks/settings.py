"""The target's settings.json, as jq sees it."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, NoReturn

import jq
from testinfra.host import Host

from .expected import Package
from .verdicts import could_not_ask

SIZE_LIMIT = 16 * 2**20
VALUE_LIMIT = 500_000  # jq needs up to a kilobyte for each
READ = f"""
agent=${{PI_CODING_AGENT_DIR:-$HOME/.pi/agent}}
case $agent in "~/"*) agent=$HOME/${{agent#??}} ;; esac
printf '%s\\0%s\\0' "$HOME" "$agent"
[ ! -e "$agent/settings.json" ] || head -c {SIZE_LIMIT + 1} "$agent/settings.json"
"""


def _refuse(word: str) -> NoReturn:
    raise ValueError(f"{word} is not JSON")


def _count_values(parsed: Any) -> int:
    count, pending = 0, [parsed]
    while pending:
        count, value = count + 1, pending.pop()
        if isinstance(value, dict | list):
            pending.extend(value.values() if isinstance(value, dict) else value)
    return count


class Settings:
    def __init__(self, host: Host) -> None:
        done = host.run(READ)
        home, agent, content = done.stdout_bytes.split(b"\0", 2)
        self.home, self.agent = home.decode(), agent.decode()
        self.path = f"{self.agent}/settings.json"
        self.content: dict[str, Any] = {}
        self.fault = done.stderr.strip() if done.rc else self._parse(content)

    def _parse(self, content: bytes) -> str | None:
        """Parses the file as strictly as pi does, and returns any error. jq would accept NaN and several documents."""
        if len(content) > SIZE_LIMIT:
            return f"{self.path} is over the limit of 16 MiB."
        try:
            parsed = json.loads(content.decode("utf-8-sig", "replace") or "{}", parse_constant=_refuse)
        except json.JSONDecodeError as error:
            return f"{self.path}, line {error.lineno}, column {error.colno}: {error.msg}. pi ignores the whole file."
        except (ValueError, RecursionError) as error:
            return f"{self.path}: {error}. pi ignores the whole file."
        if not isinstance(parsed, dict):
            return f"{self.path}, line 1, column 1: not a JSON object. pi ignores the whole file."
        if _count_values(parsed) > VALUE_LIMIT:
            return f"{self.path} is over the limit of {VALUE_LIMIT:,} values."
        self.content = parsed
        if not isinstance(parsed.get("packages"), list | None):
            return f'{self.path}: "packages" is not an array, which stops pi.'
        return None

    def as_json(self) -> str:
        if self.fault:
            could_not_ask("settings.json is unusable.")
        return json.dumps(self.content)

    def query(self, program: str, **variables: str) -> list[Any]:
        """Runs one of pibox's own jq programs. It has no limits, so a program of the workspace must not come here."""
        return list(jq.compile(program, args=variables).input_text(self.as_json()).all())

    def entries(self) -> list[dict[str, Any]]:
        program = Path(__file__).with_name("packages.jq").read_text("utf-8")
        return list(self.query(program, home=self.home, agent=self.agent)[0])


def entry_of(package: Package, entries: list[dict[str, Any]]) -> dict[str, Any] | None:
    """The first entry of an identity is the one that pi uses."""
    return next((entry for entry in entries if entry["identity"] == f"local:{package.path}"), None)
