"""The repositories of [seal.git], to which the gateway adds a token."""

import base64
import re
from collections.abc import Sequence
from typing import NamedTuple

from pibox.project.config.destinations import Destination, destination_of
from pibox.project.config.schema import Config
from pibox.targets.container.network.upstreams import GATEWAY_URL

ROUTE = "/-git"  # no provider's name begins with a hyphen
ADDRESS_LIMIT = 15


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


def git_settings_for(config: Config, remotes: Sequence[str] = ()) -> list[tuple[str, str]]:
    """Returns the settings that send each repository's https and ssh addresses to the gateway.

    git matches only the exact start of an address. So an unusual user or port is taken from the project's `remotes`.
    """
    settings = []
    for each in repositories_of(config):
        through, host, path = f"{GATEWAY_URL}{ROUTE}/{each.name}", each.server.host, each.path[1:]
        addresses = [f"https://{each.name}", f"git@{host}:{path}", f"ssh://git@{host}/{path}"]
        addresses += [f"https://{user}@{each.name}" for user in (each.user, path.partition("/")[0])]
        user, server = r"(?:[\w.%+-]{1,100}@)?", re.escape(host)
        start = (
            rf"https://{user}{re.escape(each.netloc)}(?::443)?/|ssh://{user}{server}(?::\d{{1,5}})?/|{user}{server}:/?"
        )
        used = (re.match(rf"(?i:{start}){re.escape(path)}", address, re.ASCII) for address in remotes)
        addresses += [match[0] for match in used if match]
        settings += [(f"url.{through}.insteadof", address) for address in dict.fromkeys(addresses)][:ADDRESS_LIMIT]
    # Otherwise Git LFS warns at every push, even of no LFS file, that it cannot ask for locks.
    return [*settings, (f"lfs.{GATEWAY_URL}.locksverify", "false")] if settings else []
