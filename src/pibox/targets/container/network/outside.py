"""What a seal keeps outside the box, from all of its tables together."""

from pibox.project.config.destinations import Destination
from pibox.project.config.schema import Config
from pibox.targets.container.network.outer_proxy import outer_proxy_of
from pibox.targets.container.network.repositories import repositories_of
from pibox.targets.container.network.upstreams import upstreams_of


def secret_variables(config: Config) -> list[str]:
    """Returns the variables whose values only the gateway gets."""
    names = [each.key_env for each in upstreams_of(config)] + [each.token_env for each in repositories_of(config)]
    proxy = outer_proxy_of(config)
    return list(dict.fromkeys(filter(None, [*names, proxy.login_env if proxy else None])))


def login_providers(config: Config) -> list[str]:
    return [each.name for each in upstreams_of(config) if each.has_login]


def servers(config: Config) -> list[Destination]:
    """Returns the hosts to which the gateway sends a credential."""
    named = [each.server for each in upstreams_of(config)] + [each.server for each in repositories_of(config)]
    return list(dict.fromkeys(named))


def loopback_ports(config: Config) -> list[int]:
    """Returns the ports of the user's own machine that the gateway needs."""
    proxy = outer_proxy_of(config)
    named = [*servers(config), *([proxy.server] if proxy else [])]
    return list(dict.fromkeys(each.ports[0] for each in named if each.is_on_loopback))
