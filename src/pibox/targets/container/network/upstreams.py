"""The providers whose keys stay outside, and what a sealed box is told in their place."""

import json
from typing import NamedTuple
from urllib.parse import urlsplit

from pibox.project.config import providers
from pibox.project.config.schema import Config

PROXY_PORT, PROVIDERS_PORT = 18128, 18129  # on the box's loopback
PLACEHOLDER = "pibox-placeholder-the-gateway-has-the-key"
OPENAI_LIKE = {"header": "authorization", "shape": "sk-"}
# pi tells a subscription's token from an API key by its shape, and then speaks differently.
ANTHROPIC_TOKENS = {
    "ANTHROPIC_OAUTH_TOKEN": {"header": "authorization", "shape": "sk-ant-oat01-"},
    "ANTHROPIC_AUTH_TOKEN": {"header": "authorization"},
}


class Upstream(NamedTuple):
    name: str
    key_env: str
    url: str
    header: str
    shape: str

    @property
    def host(self) -> str:
        return urlsplit(self.url).hostname or ""

    @property
    def port(self) -> int:
        return urlsplit(self.url).port or (443 if self.url.startswith("https:") else 80)

    @property
    def is_on_loopback(self) -> bool:
        return self.host in ("localhost", "127.0.0.1", "::1")

    @property
    def route(self) -> str:
        """The provider's path on the gateway. It includes the host name, by which pi recognises some providers."""
        return f"/{self.name}/{self.host.replace(':', '-')}"

    @property
    def placeholders(self) -> dict[str, str]:
        usual = providers.key_variables().get(self.name, [])
        return dict.fromkeys([self.key_env, *([] if self.key_env in usual else usual[-1:])], self.shape + PLACEHOLDER)


def upstreams_of(config: Config) -> list[Upstream]:
    found = []
    for name, given in (config.seal.providers if config.seal else {}).items():
        key_env = given.key_env or providers.key_variables()[name][-1]
        known = providers.sealable().get(name, OPENAI_LIKE) | ANTHROPIC_TOKENS.get(key_env, {})
        found.append(Upstream(name, key_env, (given.url or known["url"]).rstrip("/"), known["header"], known["shape"]))
    return found


def box_variables(config: Config) -> dict[str, str]:
    """Returns a sealed box's variables. They do not depend on seal.allow, so changing that needs no new box."""
    if not config.seal:
        return {}
    proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{PROXY_PORT}")
    proxies["NO_PROXY"] = "localhost,127.0.0.1,::1"
    found, entries = (
        {**proxies, **{name.lower(): value for name, value in proxies.items()}, "NODE_USE_ENV_PROXY": "1"},
        {},
    )
    for each in upstreams_of(config):
        found |= each.placeholders
        entries[each.name] = {"baseUrl": f"http://127.0.0.1:{PROVIDERS_PORT}{each.route}"}
        entries[each.name] |= {} if each.name in providers.key_variables() else {"apiKey": each.shape + PLACEHOLDER}
    return {**found, "PIBOX_SEAL": json.dumps({"proxy_port": PROXY_PORT, "providers": entries}, sort_keys=True)}
