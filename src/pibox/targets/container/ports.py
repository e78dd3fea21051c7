"""box.ports and box.host_ports: from one loopback to the other, whatever network the box has."""

import json
from functools import cache, partial

from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import Ports, parse_ports
from pibox.system.engine import Engine
from pibox.system.machine import Machine
from pibox.targets.box import seal
from pibox.targets.box.seal import PROVIDERS_PORT, PROXY_PORT
from pibox.targets.container import relay
from pibox.targets.container.box import Box
from pibox.targets.container.relay import Relay, serving_port, serving_socket, to_socket


def relays(project: ApprovedProject, box: Box) -> list[Relay]:
    config, name = project.config.box, project.workspace.name
    on_host = box.network == "host"
    published, reached = (
        [pair for pair in map(parse_ports, each) if not (on_host and pair.host == pair.box)]
        for each in (config.ports, config.host_ports)
    )
    inner = [(serving_socket(f"in-{pair.host}"), f"TCP:localhost:{pair.box},nodelay") for pair in published]
    inner += [(serving_port(pair.box), to_socket(f"out-{pair.box}")) for pair in reached] + inner_routes(box)
    # The gateway runs as another user than the relays, so its sockets must be open to all.
    sockets = {serving_socket(f"out-{pair.box}"): pair.host for pair in reached}
    sockets |= {
        serving_socket(f"provider-{port}", 0o666): port for port in seal.loopback_ports(seal.box_config(project))
    }
    found = [_outer(project.engine, name, published, sockets)] if published or sockets else []
    found += [Relay(name, relay.INNER, inner, f"container:{box.id}", box.run_id)] if inner else []
    if not box.label("seal"):
        return found
    return [each._replace(extra=["--env=WITH_BOX=1"], identity=box.run_id) for each in found]


def _outer(engine: Engine, name: str, published: list[Ports], sockets: dict[str, int]) -> Relay:
    outside_vm = engine.info.host_in_a_vm
    address, host = ("0.0.0.0", outside_vm) if outside_vm else ("127.0.0.1", "localhost")
    routes = [(serving_port(pair.host, address), to_socket(f"in-{pair.host}")) for pair in published]
    routes += [(socket, f"TCP:{host}:{port},nodelay") for socket, port in sockets.items()]
    if outside_vm:
        return Relay(name, relay.OUTER, routes, "bridge", published=[pair.host for pair in published])
    return Relay(name, relay.OUTER, routes, "host")


def host_network_doubt(project: ApprovedProject, box: Box) -> str | None:
    """Returns a note if ports rely on the host network, and the engine's host is a virtual machine."""
    config = project.config.box
    direct = [str(pair.host) for pair in map(parse_ports, [*config.ports, *config.host_ports]) if pair.host == pair.box]
    if not (direct and box.network == "host" and project.engine.info.host_in_a_vm):
        return None
    return (
        f'With network = "host" the box is on the network of the engine\'s virtual machine, so pibox does not connect '
        f"port {', '.join(direct)}. Remove box.network, or have the engine connect it: in Docker Desktop, turn on "
        "Settings > Resources > Network > Enable host networking."
    )


def connect(project: ApprovedProject, box: Box) -> tuple[list[str], list[str]]:
    """Starts and stops the relays, even for a busy box. Returns their names, and the ports that are in use."""
    wanted, image = relays(project, box), cache(partial(tools_image, project))
    # A busy box that is no longer sealed keeps its gateway, unless it is now to have no network at all.
    has_gateway = box.label("seal") and (project.config.seal or project.config.box.network != "none")
    needed = [*(each.role for each in wanted), relay.AGENT, *([relay.GATEWAY] if has_gateway else [])]
    needed += [relay.LOGINS] if box.label("seal") and seal.login_providers(seal.box_config(project)) else []
    if spare := [role for role in relay.ROLES if role not in needed]:
        relay.remove(project.engine, project.workspace.name, spare)
    return [each.name for each in wanted], [
        _taken(project.machine, each, port) for each in wanted for port in relay.ensure(project.engine, each, image)
    ]


def obstacles(project: ApprovedProject, box: Box) -> list[str]:
    """Returns why ports are not connected. It changes nothing."""
    found = []
    for each in relays(project, box):
        taken = relay.taken(project.engine, each)
        found += (
            [f"The relay {each.name} is not running."]
            if taken is None
            else [_taken(project.machine, each, port) for port in taken]
        )
    return found


def _taken(there: Machine, helper: Relay, port: int) -> str:
    place = f"on {there.label}" if helper.role == relay.OUTER else "in the box"
    closed = "is in use, or needs root," if port < 1024 else "is in use"
    by_whom = "The next pibox command connects it" if port in helper.published else "pibox connects it"
    return f"Port {port} {closed} {place}. {by_whom} as soon as it is free."


def inner_routes(box: Box) -> list[relay.Route]:
    if not box.label("seal"):
        return []
    ports = {"proxy": PROXY_PORT} if "proxy_port" in json.loads(box.label("seal")) else {}
    ports["providers"] = PROVIDERS_PORT
    return [(relay.serving_port(port), relay.to_socket(name)) for name, port in ports.items()]
