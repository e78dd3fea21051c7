"""Gives a sealed box its gateway."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

from pibox.core.advice import advise
from pibox.project.approved import ApprovedProject
from pibox.project.config.destinations import Destination, parse_destination
from pibox.targets.container import sidecars
from pibox.targets.container.box import Box
from pibox.targets.container.env import Keys
from pibox.targets.container.network import gateway_files, logins, outside, relay, request_log, running_gateway
from pibox.targets.container.network.gateway import Gateway
from pibox.targets.container.network.upstreams import PROVIDERS_PORT, PROXY_PORT
from pibox.targets.container.volume.mutex import claimed
from pibox_entry.ready import NOTE


def open_gateway(gateway: Gateway, box: Box, keys: Keys) -> tuple[list[str], list[str]]:
    """Starts the gateway if needed, and loads it. Returns a note for each key, and for each login, that is missing."""
    project, given = gateway.project, keys.for_gateway()
    if {*keys.sealed} - {*given}:  # a key that this shell lacks stays as an earlier one gave it
        given = running_gateway.held_keys(box.engine, box.name) | given
    with ThreadPoolExecutor(2) as meanwhile:
        wanted = outside.login_providers(project.config)
        serving = meanwhile.submit(copy_context().run, logins.serve, project, box, given) if wanted else None
        is_new = not sidecars.is_current(box.engine, gateway.beside(box))
        telling = meanwhile.submit(copy_context().run, _tell_the_agent, project, box) if is_new else None
        with claimed(box.engine, box.label("volume"), own=box, beside=box.sharing, allowing=gateway.allowed):
            if is_new:
                request_log.remove_gateway(project.workspace)
                sidecars.renew(box.engine, gateway.beside(box))
            gateway.load(given)
    if telling:
        telling.result()
    unset = [name for name in keys.sealed if name not in given]
    absent = [name for name in wanted if serving and name not in serving.result()]
    return (
        [f"{name} is not set in your shell, so the gateway cannot add it to requests." for name in unset],
        [f"You are not logged in to {name}. Run: {advise('login', name)}" for name in absent],
    )


def _tell_the_agent(project: ApprovedProject, box: Box) -> None:
    write = f"cat /opt/pibox/note/SKILL.md - >{NOTE}/SKILL.md"
    box.as_user.run("sh", "-c", write, stdin=gateway_files.note(project.config))


def allow_at_once(box: Box, more: list[Destination]) -> bool:
    """Adds to what the box's gateway allows, and closes no connection. Returns False if that needs a new gateway."""
    if (listed := running_gateway.read(box.engine, box.name, "allowed")) is None:
        return False
    allowed = list(dict.fromkeys([*map(parse_destination, listed.decode().split()), *more]))
    with claimed(box.engine, box.label("volume"), own=box, beside=box.sharing, allowing=allowed):
        running_gateway.load(box.engine, box.name, gateway_files.allowing(allowed))
    return True


def inner_routes(box: Box) -> list[relay.Route]:
    if not box.label("seal"):
        return []
    ports = {"proxy": PROXY_PORT} if "proxy_port" in json.loads(box.label("seal")) else {}
    ports["providers"] = PROVIDERS_PORT
    return [(relay.serving_port(port), relay.to_socket(name)) for name, port in ports.items()]
