"""What pi's command line says about the work that it will do. The fast path imports this module."""

from __future__ import annotations

from collections.abc import Sequence

# With one of these first, or with one of the flags, pi sends no prompt.
PI_COMMANDS = ("install", "remove", "uninstall", "update", "list", "config", "auth", "mcp")
ONLY_PRINTING = ("--help", "-h", "--version", "-v", "--list-models", "--export")
MODEL_FLAGS = ("--provider", "--model", "--models")


def may_run_tools(arguments: Sequence[str]) -> bool:
    """Only the first argument counts, since a later one may be the value of another flag."""
    return not arguments or arguments[0] not in (*PI_COMMANDS, *ONLY_PRINTING)


def uses_default_model(arguments: Sequence[str]) -> bool:
    flags = {word.partition("=")[0] for word in arguments}
    return may_run_tools(arguments) and flags.isdisjoint((*ONLY_PRINTING, *MODEL_FLAGS))
