"""Finds the credential that pi will use for each provider: from auth.json, models.json or the environment."""

import logging
import os
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from pibox.core.advice import advise
from pibox.core.errors import PiboxError, Unreachable
from pibox.features.credentials.on_engine import login
from pibox.project import own_logins
from pibox.project.approved import ApprovedProject
from pibox.project.config.providers import key_variables, sealable
from pibox.system.exec import Exec
from pibox.targets.box.seal import (
    OWN_KEY,
    Upstream,
    box_config,
    gateway_keys,
    keys_of,
    login_providers,
    upstreams_of,
    why_no_own_logins,
)
from pibox.targets.diagnosis import Finding
from pibox.targets.kinds import target_of
from pibox.targets.protocol import Target
from pibox_entry.default_key import Credentials, MissingKey, missing_key
from pibox_entry.manifest import MODELS
from pibox_entry.provider_keys import ALL_VARIABLES
from pibox_entry.readers.logins import GATEWAY

log = logging.getLogger(__name__)

FILES = ("auth.json", "models.json")
NOTHING: dict[str, Any] = {
    "auth.json": {},
    "models.json": {},
    "variables": [],
    "default": "",
    "faults": [],
    "expires": {},
}
KINDS = {"login": "the login", "key": "the key", "command": "the output of the command"}


def stored_logins(project: ApprovedProject, target: Target) -> dict[str, Any]:
    with target.home(project) as home:
        return logins_in(home, [each.name for each in upstreams_of(box_config(project))])


def logins_in(home: Exec, served: Collection[str] = ()) -> dict[str, Any]:
    """A placeholder counts only for a provider that the gateway has `served`. Any other is left from an older box."""
    found = dict(home.call("keys.stored", variables=list(ALL_VARIABLES)))
    custom = {name: kind for name, kind in found["models.json"].items() if kind != GATEWAY or name in served}
    return found | {"models.json": custom}


def missing_default_key(project: ApprovedProject, target: Target) -> MissingKey | None:
    """Asks a target that is up. If a file cannot be read, doctor says so."""
    try:
        found = stored_logins(project, target)
        return missing_key(found, variables_of_pi(project, target, found)) if found["default"] else None
    except PiboxError:
        return None


def _written(project: ApprovedProject, target: Target) -> dict[str, str]:
    return {**({} if target.ignores("image.env") else project.config.image.env), **project.config.box.env}


def variables_of_pi(project: ApprovedProject, target: Target, found: dict[str, Any]) -> set[str]:
    stored = _written(project, target)
    there = {*found["variables"], *filter(stored.get, stored), *filter(os.environ.get, project.config.box.pass_env)}
    if not target.ignores("box.env_file"):
        there |= {name for name, value in keys_of(project).for_box()[1].items() if value}
    return there


def keys(project: ApprovedProject, target: Target) -> Iterator[Finding]:
    config, known, found = project.config, key_variables(), NOTHING
    names = list(dict.fromkeys(name for each in known.values() for name in each))
    try:
        found = stored_logins(project, target)
    except Unreachable as error:
        if error.code != "no-volume":
            yield Finding(
                "keys", "skip", f"Could not read pi's stored logins, which take priority: {error.message}", error.hint
            )
    stored, there, given = _written(project, target), variables_of_pi(project, target, found), keys_of(project)
    upstreams = {each.name: each for each in upstreams_of(box_config(project))}
    placeholders = {name for each in upstreams.values() for name in each.variables}
    default = found["default"] or str(config.settings.get("defaultProvider", ""))
    missing = None if default in upstreams else missing_key({**found, "default": default}, there | placeholders)
    there -= placeholders
    for file in found["faults"]:
        yield Finding(
            "keys" if file in FILES else "settings",
            "fail",
            f"{file} is not a JSON object, so pi ignores it.",
            f"Open `{advise('shell')}`, and run `jq . ~/.pi/agent/{file}` to see the line with the error.",
        )
    for name in names:
        if stored.get(name):
            yield Finding(
                "keys",
                "warn",
                f"{name} is written in the config, so it is stored with the box.",
                "Export it in your shell, and list it in box.pass_env instead.",
            )
    providers = sorted(
        {*found["auth.json"], *found["models.json"], *(p for p, each in known.items() if there & {*each})}
    )
    yield from (
        _provider(provider, found, there, config.box.pass_env) for provider in providers if provider not in upstreams
    )
    in_shell = gateway_keys(project)
    yield from _sealed_providers(project, upstreams.values(), found, in_shell)
    for name in {*given.sealed} - {*in_shell, *(each.key_env for each in upstreams.values())}:
        yield Finding("keys", "warn", f"The gateway needs {name}, which is not set in your shell.", "Export it there.")
    providers, there = [*providers, *upstreams], there | set(given.sealed)
    there |= {name for each in upstreams.values() if each.is_own for name in known.get(each.name, [])}
    if unpassed := [name for name in names if os.environ.get(name) and name not in there]:
        is_needed = not providers
        message = f"These keys are set in your shell, but are not passed to pi: {', '.join(unpassed)}."
        yield Finding("keys", "warn" if is_needed else "skip", message, "To pass a key, add its name to box.pass_env.")
    if unset := [name for name in config.box.pass_env if name not in there]:
        yield Finding(
            "keys",
            "warn",
            f"These variables are in box.pass_env, but are not set in your shell: {', '.join(unset)}.",
            "Export them in your shell.",
        )
    if not providers:
        yield Finding("keys", "warn", "pi has no key and no login.", how_to_get_one(project))
    elif missing and default not in providers:
        yield Finding(f"keys.{default}", "warn", missing.problem, missing.remedy)


def _sealed_providers(
    project: ApprovedProject, upstreams: Iterable[Upstream], found: dict[str, Any], in_shell: Collection[str]
) -> Iterator[Finding]:
    has_logins = bool(login_providers(box_config(project)))
    is_unknown = has_logins and login.listing_needs_a_build(project.engine)
    outside = {*in_shell, *(login.listed(project.workspace) if has_logins and not is_unknown else ())}
    for each in upstreams:
        if each.has_login and is_unknown:
            message = "The image that reads your logins has been deleted, and doctor builds nothing."
            yield Finding(f"keys.{each.name}", "skip", message, f"To build it and list them, run: {advise('login')}")
        else:
            yield _sealed(each, found, (each.key_env or each.name) in outside)


def _sealed(upstream: Upstream, found: dict[str, Any], is_set: bool) -> Finding:
    name, variable = f"keys.{upstream.name}", upstream.key_env or "the login from `pibox login`"
    if upstream.is_own and upstream.name in found["auth.json"]:
        message = "pi will use what is in auth.json, and not what you gave `pibox login`."
        return Finding(name, "warn", message, "To keep the credential outside the box, type /logout in pi.")
    variable = "the key from `pibox login`" if variable.startswith(OWN_KEY) else variable
    if upstream.name in found["auth.json"]:
        return Finding(
            name, "warn", f"The gateway replaces the key in auth.json with {variable}.", "Type /logout in pi."
        )
    if not is_set and upstream.has_login:
        return Finding(
            name, "warn", f"You are not logged in to {upstream.name}.", f"Run: {advise('login', upstream.name)}"
        )
    if not is_set:
        return Finding(
            name, "warn", f"The gateway needs {variable}, which is not set in your shell.", "Export it in your shell."
        )
    return Finding(name, "pass", f"the gateway will add {variable}, and pi has a placeholder")


def _provider(provider: str, found: dict[str, Any], there: set[str], pass_env: list[str]) -> Finding:
    kinds = {file: found[file][provider] for file in FILES if provider in found[file]}
    sources = [f"{KINDS.get(kind, kind)} in {file}" for file, kind in kinds.items()]
    sources += [
        name for name in key_variables().get(provider, []) if name in there and f"${name}" not in kinds.values()
    ]
    file, kind = next(iter(kinds.items()), ("", ""))
    if kind.startswith("$") and kind[1:] not in there:
        return Finding(
            f"keys.{provider}",
            "warn",
            f"{file} refers to {kind}, which is not passed to pi.",
            "Export it in your shell." if kind[1:] in pass_env else "Add it to box.pass_env.",
        )
    if not sources[1:]:
        return Finding(f"keys.{provider}", "pass", f"pi will use {sources[0]}")
    how = {"auth.json": "type /logout in pi", "models.json": "remove its apiKey from models.json"}
    remedy = f"To use the other key, {how.get(file, f'do not pass {sources[0]}')}."
    return Finding(f"keys.{provider}", "warn", f"pi will use {sources[0]}, and not {' or '.join(sources[1:])}.", remedy)


def is_configured(project: ApprovedProject) -> bool:
    """Whether the config itself gives pi a key, or a provider of its own."""
    config = project.config
    there = variables_of_pi(project, target_of(project.workspace), NOTHING)
    return bool(there & {*ALL_VARIABLES} or upstreams_of(config) or MODELS in config.files)


def how_to_get_one(project: ApprovedProject) -> str:
    """Says how the pi of this target can get a credential."""
    inside = "list the provider's variable in box.pass_env, or type /login in pi"
    if not (reason := why_no_own_logins(project)):
        return f"To give all your boxes one, run: {advise('login', 'PROVIDER', '--key')}. Or {inside}."
    logins = own_logins.read(own_logins.file_of(project.workspace))
    start = f"What you gave `pibox login` is not used here, because {reason}. " if logins else ""
    if project.config.box_network == "none":
        name, first = next(iter(logins.items()), ("anthropic", own_logins.Login(own_logins.KEY)))
        keys = ["login = true"] if first.kind != own_logins.KEY else [f'url = "{first.url}"'] * bool(first.url)
        keys += [] if name in {*key_variables(), *sealable()} else ['key_env = "ANY_UNSET_NAME"']
        table = f"the table [seal.providers.{name}]{' with ' * bool(keys)}{' and '.join(keys)}"
        instead = ' in place of network = "none"' * (project.config.box.network == "none")
        return f"{start}To let the box reach a provider, add {table} to the config{instead}."
    if project.workspace.native:
        return f"{start}Export the provider's API key in your shell, or type /login in pi."
    return f"{start}{inside[0].upper()}{inside[1:]}."


def warn_of_keys(project: ApprovedProject, *, is_first_time: bool = False) -> None:
    """Warns if pi has no key for its default model.

    pi itself says if it has no key at all. pibox adds how to get one the first time, or if a login does not get here.
    """
    target = target_of(project.workspace)
    try:
        found = stored_logins(project, target)
        there = variables_of_pi(project, target, found)
    except PiboxError:  # doctor says so
        return
    if (missing := missing_key(found, there) if found["default"] else None) and missing.others:
        log.warning("%s %s", missing.problem, missing.remedy)
        return
    has_unused_login = why_no_own_logins(project) and own_logins.read(own_logins.file_of(project.workspace))
    if (is_first_time or has_unused_login) and not Credentials(found, there).usable:
        log.warning("pi has no key and no login. %s", how_to_get_one(project))
