"""Refuses a run whose pi would have no model, another provider's, or one whose cost could not be limited."""

import itertools
import json
import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from typing import Any

from pibox.core.advice import advise
from pibox.core.errors import BadInput, StepFailed
from pibox.features.credentials import keys
from pibox.features.credentials.on_engine import login
from pibox.features.runs.request import RunRequest
from pibox.project.approved import ApprovedProject
from pibox.system import terminal
from pibox.system.exec import Exec
from pibox.targets.box.seal import box_config, keys_of, login_providers, upstreams_of
from pibox.targets.protocol import Target
from pibox_entry.default_key import Credentials, MissingKey

log = logging.getLogger(__name__)
OnACopy = Callable[[], AbstractContextManager[Exec]]  # yields where commands have a copy of the home
SHORTEST_LOGIN = 300


def require_model(
    target: Target, project: ApprovedProject, found: dict[str, Any], on_a_copy: OnACopy, request: RunRequest
) -> None:
    """`found` is what pibox_entry.readers.logins says of the home that the run gets a copy of."""
    arguments, timeout = request.pi_arguments, request.timeout
    config, held = box_config(project), keys_of(project).for_gateway()
    sealed = [each for each in upstreams_of(config) if not (each.is_own and each.name in found["auth.json"])]
    credentials = Credentials(found, keys.variables_of_pi(project, target, found))
    logged_in = login.listed(project.workspace) if login_providers(config) else {}
    served = {each.name for each in sealed if (each.name in logged_in if each.has_login else each.key_env in held)}
    usable = {*credentials.usable} - {each.name for each in sealed} | served
    default = found["default"] or str(project.config.settings.get("defaultProvider", ""))
    provider = _chosen(arguments, credentials.known, default)
    if gateway := next((each for each in sealed if each.name == provider and provider not in usable), None):
        if gateway.has_login:
            raise BadInput("no-model", f"You are not logged in to {provider}.", f"Run: {advise('login', provider)}")
        raise BadInput(
            "no-model", f"The gateway needs {gateway.key_env}, which is not set.", "Export it in your shell."
        )
    if provider in usable or (usable and not provider):
        logins = {name: when for name, when in found["expires"].items() if name not in {each.name for each in sealed}}
        if not (wanted := {provider} if provider else usable) - set(logins):
            _require_fresh(max(wanted, key=lambda name: _seconds(logins[name])), logins, timeout)
    elif provider in credentials.known:
        remedy = MissingKey(provider, credentials.variables(provider), []).remedy
        raise BadInput("no-model", f"pi has no key for {provider}, so the run would not get its model.", remedy)
    elif not (offered := _providers_of_pi(project, on_a_copy, arguments)) or provider not in ("", *offered):
        message = f"pi has no model of the provider {provider}." if provider else "pi has no model that it can use."
        raise BadInput("no-model", message, keys.how_to_get_one(project))
    # The meter of a [seal] itself refuses a model that has no price.
    through_gateway = {each.name for each in sealed if project.config.seal}
    if request.max_cost and provider not in through_gateway:
        _require_price(_model_of_pi(project, on_a_copy, arguments), through_gateway)


def _chosen(arguments: list[str], known: set[str], default: str) -> str:
    """Returns the provider that pi will use, or nothing if any one may do."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    given = dict(itertools.pairwise(words))
    if "--provider" in given:
        return given["--provider"]
    if "--model" in given:
        prefix = given["--model"].partition("/")[0]
        return prefix if prefix in known else ""
    return default


def _seconds(expires: object) -> float:
    return min(expires / 1000, time.time() + 1e9) if isinstance(expires, int | float) else 0


def _require_fresh(provider: str, logins: dict[str, object], timeout: float) -> None:
    """A run gets a login's access token, but cannot renew it."""
    left = (ends := _seconds(logins[provider])) - time.time()
    arguments = f"auth print-bearer-token --provider {provider} --min-expiry 30m"
    renewal = f"To renew it, run: {advise('pi')} {arguments} >/dev/null"
    if left < SHORTEST_LOGIN:
        raise BadInput("no-model", f"Your login for {provider} has expired, and a run cannot renew it.", renewal)
    if left < timeout:
        log.warning(
            "Your login for %s expires at %s, and a run cannot renew it.",
            provider,
            f"{datetime.fromtimestamp(ends):%H:%M}",
        )


def _require_price(model: dict[str, Any], through_gateway: set[str]) -> None:
    """OpenRouter states the cost in each reply."""
    cost = model.get("cost", {})
    if model and model["provider"] not in (*through_gateway, "openrouter") and max(cost["input"], cost["output"]) <= 0:
        message = f"pi knows no price for {model['provider']}/{model['id']}, so --max-cost could not stop this run."
        hint = "Give the model a `cost` in pi's models.json, or limit the run with --timeout instead."
        raise BadInput("no-price", message, hint)


def _model_of_pi(project: ApprovedProject, on_a_copy: OnACopy, arguments: list[str]) -> dict[str, Any]:
    """An extension may keep pi from starting without a network. The run then stops at a reply that has no price."""
    log.info("Asking pi for the price of its model")
    command = """echo '{"type":"get_state"}' | timeout 60 pi "$@" --mode rpc --no-session || true"""
    for line in _ask_pi(project, on_a_copy, arguments, command).splitlines():
        with suppress(ValueError, KeyError, TypeError):  # an extension may print anything
            if (answer := json.loads(line))["command"] == "get_state":
                return dict(answer["data"]["model"])
    return {}


def _providers_of_pi(project: ApprovedProject, on_a_copy: OnACopy, arguments: list[str]) -> set[str]:
    """Only pi knows of a provider that an extension brings."""
    log.info("Asking pi which models it has")
    said = _ask_pi(project, on_a_copy, arguments, 'exec pi "$@" --list-models </dev/null 2>&1')
    rows = [line.split() for line in said.splitlines()]
    heading = next((index for index, row in enumerate(rows) if row[:2] == ["provider", "model"]), len(rows))
    return {row[0] for row in rows[heading + 1 :] if row}


def _ask_pi(project: ApprovedProject, on_a_copy: OnACopy, arguments: list[str], command: str) -> str:
    """The keys reach pi on stdin."""
    passed, filed = keys_of(project).for_box()
    upstreams = [each._replace(is_own=False) for each in upstreams_of(box_config(project))]  # the copy has no gateway
    placeholders = {name: value for each in upstreams for name, value in each.variables.items()}
    script = terminal.exports(filed | passed | placeholders | {"PI_OFFLINE": "1"}) + f"{command}\n".encode()
    with on_a_copy() as place:
        done = place.run("sh", "-s", "--", *arguments, stdin=script, timeout=300, check=False)
    if done.status:
        reason = done.stderr_tail or f"it ended with status {done.status}."
        raise StepFailed("no-model", f"pi does not start: {reason}", f"To see why, run: {advise('verify')}")
    return done.text
