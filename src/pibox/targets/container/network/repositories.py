"""The repositories of [seal.git], to which the gateway adds a token."""

import base64
from typing import NamedTuple

from pibox.project.config.destinations import Destination, destination_of
from pibox.project.config.schema import Config
from pibox.targets.container.network.upstreams import GATEWAY_URL

ROUTE = "/-git"  # no provider's name begins with a hyphen


class Repository(NamedTuple):
    netloc: str
    path: str
    token_env: str
    can_push: bool
    user: str

    @property
    def name(self) -> str:
        return self.netloc + self.path

    @property
    def server(self) -> Destination:
        return destination_of(f"https://{self.netloc}")

    def basic_login(self, token: str) -> str:
        return base64.b64encode(f"{self.user}:{token}".encode()).decode()


def repositories_of(config: Config) -> list[Repository]:
    found = []
    for name, given in (config.seal.git if config.seal else {}).items():
        netloc, _, path = name.removesuffix(".git").partition("/")
        found.append(Repository(netloc.lower(), f"/{path}", given.token_env, given.push, given.user))
    return found


def git_settings_for(config: Config) -> list[tuple[str, str]]:
    """Returns the settings that send each repository's https and ssh addresses to the gateway."""
    settings = []
    for each in repositories_of(config):
        through, host = f"{GATEWAY_URL}{ROUTE}/{each.name}", each.server.host
        for address in (f"https://{each.name}", f"git@{host}:{each.path[1:]}", f"ssh://git@{host}{each.path}"):
            settings.append((f"url.{through}.insteadof", address))
    # Otherwise Git LFS warns at every push, even of no LFS file, that it cannot ask for locks.
    return [*settings, (f"lfs.{GATEWAY_URL}.locksverify", "false")] if settings else []
