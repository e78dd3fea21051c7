"""`login`: runs pi's own login in a helper, whose volume no box can see."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from pibox.core.errors import BadInput, Interrupted, StepFailed
from pibox.project import trust
from pibox.project.approved import ApprovedProject
from pibox.project.config import providers
from pibox.project.config.providers import LOGINS
from pibox.project.workspace import Workspace
from pibox.system import terminal
from pibox.system.console import Result
from pibox.system.engine import Engine, owned
from pibox.system.exec import Exec
from pibox.system.tables import rendered, text_table
from pibox.system.terminal import Session
from pibox.targets.box.seal import keys_of
from pibox.targets.container import logins
from pibox.targets.container.instance import DETACH_KEYS
from pibox.targets.container.logins import Logins, has_login_image

log = logging.getLogger(__name__)


def listing_needs_a_build(engine: Engine) -> bool:
    return bool(engine.api.volume(logins.volume())) and not has_login_image(engine)


def listed(workspace: Workspace) -> Logins:
    if not workspace.engine.api.volume(logins.volume()):
        return {}
    with _helper(trust.as_approved(workspace), renew=False) as helper:
        return logins.listed(helper)


def log_in(workspace: Workspace, ask: trust.Ask, provider: str) -> Logins:
    _require_known(provider)
    if not terminal.is_attached():
        raise BadInput("usage", "Logging in needs a terminal, because pi asks you for a code.")
    if provider == "anthropic":  # pi says so only inside a session
        log.warning("Anthropic bills pi's requests per token, as extra usage. Your Claude plan does not cover them.")
    with _helper(trust.approved_project(workspace, ask), renew=True) as helper:
        command = helper.command("logins.pi", "auth", "login", provider, "--no-browser")
        argv = helper.argv(*command, with_input=True, options=["--tty", f"--detach-keys={DETACH_KEYS}"])
        status = terminal.attend(Session(helper.machine, argv, on_terminal=True, signal=None))
        found = logins.listed(helper)
    if status == Interrupted.status:
        raise Interrupted("interrupted", "Interrupted.")
    if status or provider not in found:
        kept = " Your earlier login is kept." if provider in found else ""
        raise StepFailed("login", f"pi did not log in to {provider}.{kept}", "pi's own message is above.")
    return found


def log_out(workspace: Workspace, provider: str) -> Logins:
    _require_known(provider)
    if not workspace.engine.api.volume(logins.volume()):
        return {}
    with _helper(trust.as_approved(workspace), renew=False) as helper:
        helper.run(*helper.command("logins.pi", "auth", "logout", provider))
        return logins.listed(helper)


def is_used_by(workspace: Workspace, provider: str) -> bool:
    seal = trust.as_written(workspace).config.seal
    return bool(seal and provider in seal.providers and seal.providers[provider].login)


def _require_known(provider: str) -> None:
    if provider not in LOGINS:
        known = " and ".join(f"{name} ({plan})" for name, plan in LOGINS.items())
        hint = "For another provider, keep its API key outside with [seal.providers.NAME], or type /login in pi."
        raise BadInput("usage", f"pibox cannot keep a login for {provider[:40]!r}. It can for {known}.", hint)


@contextmanager
def _helper(project: ApprovedProject, *, renew: bool) -> Iterator[Exec]:
    owned.remove_abandoned(project.engine)
    with logins.for_a_command(project, keys_of(project).for_gateway(), renew=renew) as helper:
        yield helper


def logins_result(logins: dict[str, str], said: str = "") -> Result:
    rows = [(provider, providers.LOGINS.get(provider, kind)) for provider, kind in logins.items()]
    none = f"You have no logins. To add one, run `pibox login` with {' or '.join(providers.LOGINS)}."
    text = said or (rendered(text_table(("Provider", "Login"), rows)) if rows else none)
    return Result(text, {"logins": [{"provider": provider, "kind": kind} for provider, kind in logins.items()]})


def logged_in_result(logins: dict[str, str], provider: str, *, is_used: bool) -> Result:
    using = f"To use the login in a project, add this to its pibox.toml:\n\n[seal.providers.{provider}]\nlogin = true"
    using += "\n\nThat also seals the box. To keep its network, set open = true under [seal]."
    return logins_result(logins, f"You are logged in to {provider}. {'This project uses it.' if is_used else using}")
