"""The providers whose keys stay outside, and what a sealed box is told in their place."""

import base64
import json
import re
from typing import NamedTuple

from pibox.project.config import providers
from pibox.project.config.destinations import Destination, destination_of
from pibox.project.config.schema import Config, Provider

PROXY_PORT, PROVIDERS_PORT = 18128, 18129  # on the box's loopback
GATEWAY_URL = f"http://127.0.0.1:{PROVIDERS_PORT}"
PLACEHOLDER = "pibox-placeholder-the-gateway-has-the-key"
OPENAI_LIKE = {"header": "authorization", "shape": "sk-"}
# pi tells a subscription's token from an API key by its shape, and then speaks differently.
ANTHROPIC_TOKENS = {
    "ANTHROPIC_OAUTH_TOKEN": {"header": "authorization", "shape": "sk-ant-oat01-"},
    "ANTHROPIC_AUTH_TOKEN": {"header": "authorization"},
}
# pi takes one address for all of a provider's models, so the gateway tells its APIs apart by how their paths begin.
OTHER_APIS = {
    "messages": ("/v1/messages", "x-api-key"),
    "completions": ("/chat/completions", "authorization"),
    "gemini": ("/models/", "x-goog-api-key"),
    "systemone": ("/systemone", "authorization"),
}
AZURE_RESOURCE = r"(https://[^/]+\.(?:openai|cognitiveservices|ai)\.azure\.com)(/openai(/v1/responses)?)?"


class Api(NamedTuple):
    start: str  # of the paths that it takes
    url: str  # to which the whole path is added
    header: str  # that gets the key


class Upstream(NamedTuple):
    name: str
    key_env: str  # empty with a login
    apis: list[Api]
    placeholder: str

    @property
    def has_login(self) -> bool:
        return not self.key_env

    @property
    def server(self) -> Destination:
        return destination_of(self.apis[0].url)

    @property
    def route(self) -> str:
        """The provider's path on the gateway. It includes the host name, by which pi recognises some providers."""
        return f"/{self.name}/{self.server.host.replace(':', '-')}"

    @property
    def variables(self) -> dict[str, str]:
        """What pi finds in its environment."""
        if self.has_login:
            return {"ANTHROPIC_OAUTH_TOKEN": self.placeholder} if self.name == "anthropic" else {}
        usual = providers.key_variables().get(self.name, [])
        found = dict.fromkeys([self.key_env, *([] if self.key_env in usual else usual[-1:])], self.placeholder)
        if self.name == "azure":  # it takes priority over models.json, and so would AZURE_OPENAI_RESOURCE_NAME
            found["AZURE_OPENAI_BASE_URL"] = GATEWAY_URL + self.route
        if self.name == "amazon-bedrock":  # the gateway does not speak HTTP/2
            found["AWS_BEDROCK_FORCE_HTTP1"] = "1"
        return found


def upstreams_of(config: Config) -> list[Upstream]:
    return [_upstream(name, given) for name, given in (config.seal.providers if config.seal else {}).items()]


def _upstream(name: str, given: Provider) -> Upstream:
    key_env = "" if given.login else given.key_env or providers.usual_variable(name)
    token = "ANTHROPIC_OAUTH_TOKEN" if given.login and name == "anthropic" else key_env
    known = OPENAI_LIKE | providers.sealable().get(name, {}) | ANTHROPIC_TOKENS.get(token, {})
    url = (given.url or known["url"]).rstrip("/")
    if name == "azure" and (resource := re.fullmatch(AZURE_RESOURCE, url)):  # as pi completes it
        url = f"{resource[1]}/openai/v1"
    apis = [Api("/", url, known["header"])]
    if url.endswith("/v1"):  # Anthropic's client adds a /v1 of its own
        apis.append(Api("/v1/", url.removesuffix("/v1"), known["header"]))
    for kind, (start, header) in OTHER_APIS.items():
        if kind in known:
            own = url if given.url else known[kind] or url
            apis.append(Api(start, own.removesuffix("/v1") if kind == "messages" else own, header))
    apis = [api._replace(header=given.header.lower()) for api in apis] if given.header else apis
    return Upstream(
        name, key_env, apis, _chatgpt_placeholder() if name == "openai-codex" else known["shape"] + PLACEHOLDER
    )


def _chatgpt_placeholder() -> str:
    """pi reads the account from the token."""
    claims = json.dumps({"https://api.openai.com/auth": {"chatgpt_account_id": "placeholder"}})
    return f"{PLACEHOLDER}.{base64.b64encode(claims.encode()).decode()}.unsigned"


def box_variables(config: Config) -> dict[str, str]:
    """Returns a sealed box's variables. They do not depend on seal.allow, so changing that needs no new box."""
    if not config.seal:
        return {}
    found, entries = {} if config.seal.open else _proxy_variables(), {}
    for each in upstreams_of(config):
        found |= each.variables
        entries[each.name] = {"baseUrl": GATEWAY_URL + each.route}
        entries[each.name] |= {} if each.name in providers.key_variables() else {"apiKey": each.placeholder}
    seal = {"providers": entries} if config.seal.open else {"providers": entries, "proxy_port": PROXY_PORT}
    return {**found, "PIBOX_SEAL": json.dumps(seal, sort_keys=True)}


def _proxy_variables() -> dict[str, str]:
    proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{PROXY_PORT}")
    proxies["NO_PROXY"] = "localhost,127.0.0.1,::1"
    return {**proxies, **{name.lower(): value for name, value in proxies.items()}, "NODE_USE_ENV_PROXY": "1"}
