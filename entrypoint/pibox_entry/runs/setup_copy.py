"""Copies the user's pi set-up for a run. A refresh token works once, so the copy never gets one."""

from __future__ import annotations

import json
import os
import re
from typing import Any

from ..places import Places
from ..readers.logins import read, tables
from ..transfer.rehearsal import copy_for_rehearsal

OF_A_LOGIN = ("type", "access", "expires", "accountId", "projectId", "enterpriseUrl")
OF_A_TOKEN = ("access_token", "token_type", "scope")
REFRESH_TOKEN = re.compile(rb'(?i)"refresh(_?token)?"\s*:\s*"[^"]{8}')
SEARCHED_SIZE = 2**20
NOT_LOGINS = (".js", ".mjs", ".cjs", ".ts", ".md", ".py")


def copy_setup(places: Places, destination: str) -> None:
    copy_for_rehearsal(places, destination)
    _remove_other_logins(destination)
    agent = destination + os.path.realpath(places.agent)[len(places.home) :]
    for name, shortened in (("auth.json", without_refresh_tokens), ("mcp-auth.json", _access_tokens_of_servers)):
        if credentials := shortened(read(f"{places.agent}/{name}", [])):
            with open(os.open(f"{agent}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
                json.dump(credentials, file)


def without_refresh_tokens(auth: dict[str, Any]) -> dict[str, Any]:
    """A login keeps its access token, which works until it expires."""
    kept = {name: each for name, each in tables(auth).items() if each.get("type") == "api_key"}
    for name, each in tables(auth).items():
        if each.get("type") == "oauth" and each.get("access") and each["access"] != each.get("refresh"):
            kept[name] = {**{key: each[key] for key in OF_A_LOGIN if key in each}, "refresh": ""}
    return kept


def _access_tokens_of_servers(logins: dict[str, Any]) -> dict[str, Any]:
    """Without a refresh token, pi uses the access token until the MCP server refuses it."""
    kept = {}
    for name, each in tables(logins).items():
        tokens = tables(each).get("tokens", {})
        if tokens.get("access_token") and tokens["access_token"] != tokens.get("refresh_token"):
            access = {key: tokens[key] for key in OF_A_TOKEN if key in tokens}
            kept[name] = {"serverUrl": each.get("serverUrl"), "tokens": access}
    return kept


def _remove_other_logins(top: str) -> None:
    """Extensions keep logins in files of their own, and people keep copies of auth.json."""
    for parent, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name not in ("node_modules", ".git")]
        for path in (f"{parent}/{name}" for name in names if not name.endswith(NOT_LOGINS)):
            if not os.path.islink(path):
                with open(path, "rb") as file:
                    if REFRESH_TOKEN.search(file.read(SEARCHED_SIZE)):
                        os.unlink(path)
