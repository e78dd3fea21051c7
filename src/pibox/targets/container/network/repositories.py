"""The repositories of [seal.git], to which the gateway adds a token."""

import base64
import re
from collections.abc import Sequence
from typing import NamedTuple

from pibox.project.config.destinations import Destination, destination_of
from pibox.project.config.schema import Config
from pibox.targets.container.network.upstreams import GATEWAY_URL

ROUTE = "/-git"  # no provider's name begins with a hyphen
REMOTE_LIMIT = 10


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

    git matches only the exact start of an address, and takes the longest. So the project's `remotes` supply any unusual
    user or port, and one whose name only begins like a listed one gets a rule that leaves it as it is.
    """
    rules: dict[str, str] = {}
    listed = sorted(repositories_of(config), key=lambda each: len(each.path))
    for each in listed:
        host, path = each.server.host, each.path[1:]
        addresses = [f"https://{each.name}", f"git@{host}:{path}", f"ssh://git@{host}/{path}"]
        addresses += [f"https://{user}@{each.name}" for user in (each.user, path.partition("/")[0])]
        user, server = r"(?:[\w.%+-]{1,100}@)?", re.escape(host)
        https, ssh = rf"https://{user}{re.escape(each.netloc)}(?::443)?/", rf"ssh://{user}{server}(?::\d{{1,5}})?/"
        pattern = re.compile(rf"((?i:{https}|{ssh}|{user}{server}:/?){re.escape(path)})([\w./-]{{0,200}})", re.ASCII)
        for match in list(filter(None, map(pattern.fullmatch, remotes)))[:REMOTE_LIMIT]:
            if match[2].rstrip("/") in ("", ".git"):
                addresses.append(match[1])
                rules.pop(match[0], None)
            else:
                rules[match[0]] = match[0]
        rules |= dict.fromkeys(addresses, f"{GATEWAY_URL}{ROUTE}/{each.name}")
    settings = [(f"url.{to}.insteadof", address) for address, to in rules.items()]
    # Otherwise Git LFS warns at every push, even of no LFS file, that it cannot ask for locks.
    return [*settings, (f"lfs.{GATEWAY_URL}.locksverify", "false")] if settings else []
