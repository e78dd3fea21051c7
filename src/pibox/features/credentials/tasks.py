"""What a sealed box may reach, and with which login: allow, login."""

from pibox.command.selector import Needs, TargetSelector
from pibox.command.task import command
from pibox.core.errors import BadInput
from pibox.project.workspace import Workspace
from pibox.system.console import Result, ask


@command(
    at=("host", "box"),
    bare="entry",
    entry="HOST: A host, with :PORT if that is not 80 or 443, or a group such as @github. Join several with commas.",
)
def allow(where: TargetSelector, entry: str | None = None, local: bool = False) -> Result:
    """Let a sealed box connect to a host, at once.

    It adds the host to seal.allow, and approves only that change. Open connections stay open. Without a host, it asks
    about each one that was denied.

    Examples:
        pibox allow example.com
        pibox allow @npm --local
        pibox allow
    """

    def step(workspace: Workspace) -> Result:
        from pibox.features.credentials.on_engine import allow as allowing
        from pibox.features.credentials.on_engine.allow import allow_question, allow_result, offer

        if entry is None:
            return allow_result(offer(workspace, lambda row: ask(allow_question(row)), local=local))
        return allow_result(allowing.allow(workspace, [each.strip() for each in entry.split(",")], local=local))

    if entry is None and where.is_several:
        raise BadInput("usage", "allow can ask about denied hosts on only one machine at a time.", "Give one --host.")
    return where.run(step, Needs(container=True, runs_pi=False))


@command(
    at=("host",),
    bare="provider",
    provider="PROVIDER: anthropic for Claude Pro or Max, or openai-codex for ChatGPT.",
    remove="Forget the login.",
)
def login(where: TargetSelector, provider: str | None = None, remove: bool = False) -> Result:
    """Log in to a subscription once, for all your boxes.

    The login is kept outside every box. A project uses it with login = true under [seal.providers.PROVIDER]. Without a
    provider, this lists your logins.

    Examples:
        pibox login anthropic
        pibox login
        pibox login openai-codex --remove
    """

    def step(workspace: Workspace) -> Result:
        from pibox.features.credentials.on_engine.login import (
            is_used_by,
            listed,
            log_in,
            log_out,
            logged_in_result,
            logins_result,
        )

        if provider is None:
            return logins_result(listed(workspace))
        if remove:
            return logins_result(log_out(workspace, provider), f"pibox has no login for {provider} now.")
        found = log_in(workspace, ask, provider)
        return logged_in_result(found, provider, is_used=is_used_by(workspace, provider))

    if remove and provider is None:
        raise BadInput("usage", "--remove needs a provider.", "To list your logins, run: pibox login")
    if provider and not remove and where.is_several:
        raise BadInput("usage", "login works on one host at a time.")
    return where.run(step, Needs(container=True, project=False, runs_pi=False))
