"""Tab completion. The shell scripts come from Invoke, and call `pibox --complete -- WORDS`."""

from contextlib import suppress

from invoke.collection import Collection

from pibox.core.errors import PiboxError
from pibox.project.config import catalog
from pibox.project.config.project import load_project
from pibox.project.workspace import find_workspace


def candidates(namespace: Collection, words: list[str]) -> list[str]:
    """Returns the possible next words. The shell keeps those that start with the last word."""
    contexts = {context.name: context for context in namespace.to_contexts()}
    command = next((word for word in reversed(words) if word in contexts), None)
    if command is None:
        return sorted(map(str, contexts))
    flags = {name: flag for name, flag in contexts[command].flags.items() if not flag.positional}
    flag = next((word for word in reversed(words[-2:]) if word in flags and flags[word].takes_value), None)
    if flag and (flag == words[-1] or not words[-1].startswith("-")):
        return _values(flag)
    if words[-1].startswith("-"):
        return list(flags)
    return _values(command) if contexts[command].positional_args else sorted(map(str, contexts))


def _values(after: str) -> list[str]:
    """Returns the values for this flag or command. If there are none, the shell offers files."""
    if after in ("add", "--preset"):
        return [*(catalog.entries() if after == "add" else ()), *catalog.presets()]
    if after == "export":
        return ["compose", "devcontainer", "kubernetes", "sbom"]
    with suppress(PiboxError):
        config = load_project(find_workspace()).config
        named = {
            "remove": [*config.packages],
            "--package": ["pi", *config.packages, *config.tools],
            "--host": [*config.hosts, "all"],
        }
        named["--cluster"] = [*config.clusters]
        return named.get(after, [])
    return []
