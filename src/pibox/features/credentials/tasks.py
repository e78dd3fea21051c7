"""What a box may reach, and with which login: allow, login."""

from pibox.command.selector import Needs, TargetSelector
from pibox.command.task import command, one_of
from pibox.core.errors import BadInput
from pibox.project.workspace import Workspace
from pibox.system.console import Result, ask, read_secret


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
    provider="PROVIDER: anthropic for Claude, or openai-codex for ChatGPT. With --key, any of pi's providers.",
    key="Store an API key. It is read from a hidden prompt, or from stdin.",
    url="URL: With --key: the address of the API, for Azure, Bedrock or a server of your own.",
    remove="Forget the login or the key.",
)
def login(
    where: TargetSelector, provider: str | None = None, key: bool = False, url: str | None = None, remove: bool = False
) -> Result:
    """Give all your boxes an API key or a subscription, once.

    The credential is kept outside every box, and a gateway adds it to pi's requests. Without a provider, this lists
    your logins.

    Examples:
        pibox login anthropic --key
        pibox login openai-codex
        pibox login
        pibox login openai-codex --remove
    """

    def step(workspace: Workspace) -> Result:
        from pibox.features.credentials.on_engine import login as logging_in
        from pibox.features.credentials.on_engine.login import logged_in_result, logins_result

        if provider is None:
            return logins_result(workspace, logging_in.listed(workspace))
        if remove:
            left = logging_in.log_out(workspace, provider)
            return logins_result(workspace, left, f"pibox has no login for {provider} now.")
        if not key:
            return logged_in_result(workspace, logging_in.log_in(workspace, ask, provider), provider)
        logging_in.require_keyed(provider, address := url or logging_in.address_of(workspace, provider))
        logging_in.store_key(workspace, provider, read_secret(f"API key for {provider}"), address)
        return logged_in_result(workspace, logging_in.listed(workspace), provider)

    one_of(key=key, remove=remove)
    if (key and provider is None) or (url and not key):
        hint = "For example: pibox login openai --key"
        raise BadInput("usage", "--key needs a provider, and --url needs --key.", hint)
    if remove and provider is None:
        raise BadInput("usage", "--remove needs a provider.", "To list your logins, run: pibox login")
    if provider and not remove and where.is_several:
        raise BadInput("usage", "login works on one host at a time.")
    return where.run(step, Needs(container=True, project=False, runs_pi=False))
