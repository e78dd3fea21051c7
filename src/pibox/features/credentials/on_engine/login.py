"""`login`: stores an API key, or runs pi's own login in a helper whose volume no box can see."""

import difflib
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import TypeAdapter, ValidationError

from pibox.core.errors import BadInput, Interrupted, StepFailed, Unreachable
from pibox.features.desktop.channel import channel
from pibox.project import own_logins, trust
from pibox.project.approved import ApprovedProject
from pibox.project.config import providers, values
from pibox.project.config.layer import explain
from pibox.project.config.providers import LOGINS
from pibox.project.own_logins import Login
from pibox.project.workspace import Workspace
from pibox.system import terminal
from pibox.system.console import Result
from pibox.system.engine import Engine, owned
from pibox.system.exec import Exec
from pibox.system.tables import rendered, text_table
from pibox.system.terminal import Session
from pibox.targets.box.seal import gateway_keys
from pibox.targets.container import logins, running_gateway
from pibox.targets.container.gateway_files import PLAIN_KEY
from pibox.targets.container.instance import DETACH_KEYS
from pibox.targets.container.logins import Logins, has_login_image
from pibox.targets.container.lookup import all_boxes

log = logging.getLogger(__name__)
KEY_EXAMPLE = "To add an API key, run, for example: pibox login anthropic --key"


def listing_needs_a_build(engine: Engine) -> bool:
    return bool(engine.api.volume(logins.volume())) and not has_login_image(engine)


def listed(workspace: Workspace) -> Logins:
    """Returns the subscriptions."""
    if not workspace.engine.api.volume(logins.volume()):
        return {}
    with _helper(trust.as_approved(workspace), renew=False) as helper:
        return logins.listed(helper)


def with_keys(workspace: Workspace, subscriptions: Logins) -> Logins:
    stored = own_logins.read(own_logins.file_of(workspace))
    return subscriptions | {name: each.kind for name, each in stored.items() if each.key}


def address_of(workspace: Workspace, provider: str) -> str:
    """A new key is for the same address as the old one, unless the user names another."""
    return own_logins.read(own_logins.file_of(workspace)).get(provider, Login("")).url


def require_keyed(provider: str, url: str) -> None:
    """Refuses a provider for which the gateway cannot add a key."""
    for kind, value, what in ((values.ProviderName, provider, "The provider"), (values.ProviderUrl, url, "--url")):
        try:
            TypeAdapter(kind).validate_python(value or "https://example.com")
        except ValidationError as invalid:  # the text is not repeated, since it may be the key
            raise BadInput("usage", f"{what} {explain(invalid.errors()[0])[1]}.", KEY_EXAMPLE) from None
    known = providers.sealable()
    if provider == "openai-codex":
        raise BadInput("usage", "openai-codex has no API keys.", "Leave out --key for ChatGPT, or name openai.")
    if reason := providers.unsealable().get(provider):
        hint = "List its variable in box.pass_env, or type /login in pi."
        raise BadInput("usage", f"The key of {provider} cannot stay outside the box, because {reason}.", hint)
    if not url and "url" not in known.get(provider, {}):
        near = [] if provider in known else difflib.get_close_matches(provider, known, 1)
        example = known.get(provider, {}).get("example", "http://localhost:8000/v1")
        hint = f"Did you mean {near[0]}?" if near else f"Add the address of its API, such as: --url {example}"
        raise BadInput("usage", "pibox does not know the address of that provider.", hint)


def require_usable_key(provider: str, key: str, url: str) -> None:
    require_keyed(provider, url)
    if not PLAIN_KEY.fullmatch(key):
        problem = "has a space, a quote or another unusual character, or is too long" if key else "is empty"
        raise BadInput("usage", f"The key {problem}.", "Paste only the key itself.", unchanged=True)


def store_key(workspace: Workspace, provider: str, key: str, url: str = "") -> None:
    require_usable_key(provider, key, url)
    _store(workspace, provider, Login(own_logins.KEY, key, url.rstrip("/")))


def _store(workspace: Workspace, provider: str, new: Login | None) -> None:
    """A key that has been replaced or removed also leaves each gateway that runs, at once."""
    old = own_logins.store(own_logins.file_of(workspace), provider, new)
    if not (old and old.key) or old == new:
        return
    engine = workspace.engine
    try:
        for box in all_boxes(engine):
            if box.running and box.label("seal") and box.user == engine.ids:
                running_gateway.replace_key(engine, box.name, old.key, new.key if new and new.url == old.url else "")
    except Unreachable as error:
        log.warning("A box that runs may have the old key until its next pibox command. %s", error.message)


def log_in(workspace: Workspace, ask: trust.Ask, provider: str) -> Logins:
    _require_known(provider)
    if not terminal.is_attached():
        raise BadInput("usage", "Logging in needs a terminal, because pi asks you for a code.")
    if provider == "anthropic":  # pi says so only inside a session
        log.warning("Anthropic bills pi's requests per token, as extra usage. Your Claude plan does not cover them.")
    with _helper(trust.approved_project(workspace, ask), renew=True) as helper:
        name = os.urandom(8).hex()
        options = ["--tty", f"--detach-keys={DETACH_KEYS}", f"--env=PIBOX_TERMINAL={name}-1"]
        argv = helper.argv(*helper.command("logins.pi", "auth", "login", provider), with_input=True, options=options)
        session = Session(helper.machine, argv, on_terminal=True, signal=None, beside=helper, name=name)
        with channel(workspace, session, is_the_agents=False):
            status = terminal.attend(session)
        found = logins.listed(helper)
    if status == Interrupted.status:
        raise Interrupted("interrupted", "Interrupted.")
    if status or provider not in found:
        kept = " Your earlier login is kept." if provider in found else ""
        raise StepFailed("login", f"pi did not log in to {provider}.{kept}", "pi's own message is above.")
    _store(workspace, provider, Login(own_logins.SUBSCRIPTION))
    return found


def log_out(workspace: Workspace, provider: str) -> Logins:
    if provider not in own_logins.read(own_logins.file_of(workspace)) and provider not in providers.sealable():
        raise BadInput("usage", f"You have no login for {provider[:40]!r}.", "To list your logins, run: pibox login")
    _store(workspace, provider, None)
    if provider not in LOGINS or not workspace.engine.api.volume(logins.volume()):
        return listed(workspace)
    with _helper(trust.as_approved(workspace), renew=False) as helper:
        helper.run(*helper.command("logins.pi", "auth", "logout", provider))
        return logins.listed(helper)


def _require_known(provider: str) -> None:
    if provider not in LOGINS:
        known = " and ".join(f"{name} ({plan})" for name, plan in LOGINS.items())
        message = f"pibox cannot keep a subscription for {provider[:40]!r}. It can for {known}."
        raise BadInput("usage", message, "For an API key, add --key.")


@contextmanager
def _helper(project: ApprovedProject, *, renew: bool) -> Iterator[Exec]:
    owned.remove_abandoned(project.engine)
    with logins.for_a_command(project, gateway_keys(project), renew=renew) as helper:
        yield helper


def logins_result(workspace: Workspace, subscriptions: Logins, said: str = "") -> Result:
    found, for_all = with_keys(workspace, subscriptions), own_logins.read(own_logins.file_of(workspace))
    rows = [
        (
            provider,
            f"API key{' for ' * bool(url)}{url}" if kind == own_logins.KEY else LOGINS.get(provider, kind),
            "all your boxes" if provider in for_all else "projects with login = true. Log in again for all",
        )
        for provider, kind in found.items()
        for url in [address_of(workspace, provider)]
    ]
    none = f"You have no logins. {KEY_EXAMPLE}\nFor a subscription, leave out --key, and name {' or '.join(LOGINS)}."
    text = said or (rendered(text_table(("Provider", "Login", "Used by"), rows)) if rows else none)
    return Result(text, {"logins": [{"provider": provider, "kind": kind} for provider, kind in found.items()]})


def logged_in_result(workspace: Workspace, subscriptions: Logins, provider: str) -> Result:
    said = f"You are logged in to {provider}. Your boxes and runs use that from their next start, and cannot read it."
    sealed = f"A sealed box gets it only if its config has [seal.providers.{provider}]."
    return logins_result(workspace, subscriptions, f"{said}\n{sealed}")
