"""seal.proxy: the HTTP proxy through which the gateway itself connects."""

from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote

from pibox.project.config.destinations import Destination, destination_of, parse_destination
from pibox.project.config.schema import Config


class OuterProxy(NamedTuple):
    server: Destination
    login_env: str | None
    direct: list[Destination]

    def takes(self, destination: Destination) -> bool:
        port = destination.ports[0]
        return not (destination.is_on_loopback or any(each.takes(destination.host, port) for each in self.direct))

    def login(self, keys: Mapping[str, str]) -> str:
        """Returns USER:PASSWORD, or nothing. In its variable, it is written as in a URL."""
        return unquote(keys.get(self.login_env or "", ""))

    def escaped_login(self, keys: Mapping[str, str]) -> str:
        user, colon, password = self.login(keys).partition(":")
        return quote(user, safe="") + colon + quote(password, safe="")


def outer_proxy_of(config: Config) -> OuterProxy | None:
    if not (config.seal and config.seal.proxy):
        return None
    direct = list(map(parse_destination, config.seal.no_proxy))
    return OuterProxy(destination_of(config.seal.proxy), config.seal.proxy_login_env, direct)
