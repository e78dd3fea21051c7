"""Says which providers have a credential, and of what kind. No value leaves the target."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence
from typing import Any

PLACEHOLDER = "pibox-placeholder-the-gateway-has-the-key"
GATEWAY = "placeholder"  # the kind of such a key


def read(path: str, faults: list[str]) -> dict[str, Any]:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read()
        if path.endswith("models.json"):  # pi allows comments and trailing commas in this one
            for dropped in (r"//[^\n]*", r",(?=\s*[\]}])"):
                text = re.sub(rf'("(?:[^"\\]|\\.)*")|{dropped}', r"\1", text)
        return {**json.loads(text or "{}")}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, TypeError):
        faults.append(os.path.basename(path))
        return {}


def kind_of(key: Any) -> str:
    variable = re.fullmatch(r"\$\{?([A-Z][A-Z_0-9]*_[A-Z_0-9]+)\}?", str(key))
    return f"${variable[1]}" if variable else "command" if str(key).startswith("!") else "key"


def tables(holder: Any) -> dict[str, dict[str, Any]]:
    return {name: each for name, each in holder.items() if isinstance(each, dict)} if isinstance(holder, dict) else {}


def logins(variables: Sequence[str] = ()) -> dict[str, Any]:
    agent = os.path.expanduser(os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent")
    faults: list[str] = []
    auth, models, settings = (read(f"{agent}/{name}.json", faults) for name in ("auth", "models", "settings"))
    stored = {
        name: "login" if each.get("type") == "oauth" else kind_of(each.get("key"))
        for name, each in tables(auth).items()
        if each.get("key") != "" or each.get("env")
    }
    keys = {name: each["apiKey"] for name, each in tables(models.get("providers")).items() if each.get("apiKey")}
    custom = {name: GATEWAY if PLACEHOLDER in str(key) else kind_of(key) for name, key in keys.items()}
    named = [kind[1:] for kind in (*stored.values(), *custom.values()) if kind.startswith("$")]
    return {
        "auth.json": stored,
        "models.json": custom,
        "variables": [name for name in (*variables, *named) if os.environ.get(name)],
        "default": str(settings.get("defaultProvider") or ""),
        "decided": [path for path, choice in read(f"{agent}/trust.json", []).items() if isinstance(choice, bool)],
        "default_trust": str(settings.get("defaultProjectTrust") or ""),
        "faults": faults,
        "expires": {name: auth[name].get("expires") for name, kind in stored.items() if kind == "login"},
    }


COMMANDS = {"stored": logins}
