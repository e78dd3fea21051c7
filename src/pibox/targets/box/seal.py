"""What stays outside the box: the keys of providers, the tokens of repositories, and the login of a proxy."""

import base64
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

from pibox.core import inputs
from pibox.project import own_logins
from pibox.project.approved import ApprovedProject
from pibox.project.config import providers
from pibox.project.config.entries import Destination, destination_of, parse_destination
from pibox.project.config.schema import Config, Provider, Seal
from pibox.targets.box.keys import Keys
from pibox_entry.readers.logins import PLACEHOLDER

PROXY_PORT, PROVIDERS_PORT = 18128, 18129  # on the box's loopback
GATEWAY_URL = f"http://127.0.0.1:{PROVIDERS_PORT}"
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
ROUTE = "/-git"  # no provider's name begins with a hyphen
REMOTE_LIMIT = 10
USED_UP = "(limit) "  # marks the error of a budget, of which pi passes on only the text
OWN_KEY = "PIBOX_LOGIN_"  # begins the gateway's name for a key from `pibox login`
PROXY_LOGIN = "PIBOX_PROXY_LOGIN"


class OwnProvider(Provider):
    """One that the box has through `pibox login`, and not through its config."""

    is_token: bool = False  # whether the key is the token of a subscription


class Api(NamedTuple):
    start: str  # of the paths that it takes
    url: str  # to which the whole path is added
    header: str  # that gets the key


class Upstream(NamedTuple):
    name: str
    key_env: str  # empty with a login
    apis: list[Api]
    placeholder: str
    is_own: bool = False  # see OwnProvider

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
        """What pi finds in its environment.

        With the user's own login, the placeholder is in models.json. In a variable, the project's programs would take
        it for their key.
        """
        if self.is_own:
            return {"AWS_BEDROCK_FORCE_HTTP1": "1"} if self.name == "amazon-bedrock" else {}
        if self.has_login:
            return {"ANTHROPIC_OAUTH_TOKEN": self.placeholder} if self.name == "anthropic" else {}
        usual = providers.key_variables().get(self.name, [])
        found = dict.fromkeys([self.key_env, *([] if self.key_env in usual else usual[-1:])], self.placeholder)
        if self.name == "azure":  # it takes priority over models.json, and so would AZURE_OPENAI_RESOURCE_NAME
            found["AZURE_OPENAI_BASE_URL"] = GATEWAY_URL + self.route
        if self.name == "amazon-bedrock":  # the gateway does not speak HTTP/2
            found["AWS_BEDROCK_FORCE_HTTP1"] = "1"
        return found


def box_config(project: ApprovedProject) -> Config:
    """Returns the config with the user's own logins in its seal, which is an open one if the project has none.

    It is for the box and its gateway alone. What needs approval follows from the project's own config.
    """
    config = project.config
    if why_no_own_logins(project):
        return config
    if not (logins := project.once(("own logins", id(config)), lambda: (config, _own_providers(project)))[1]):
        return config
    seal = config.seal or Seal.model_construct(None, open=True, **_proxy_of_the_shell(project))
    return config.model_copy(update={"seal": seal.model_copy(update={"providers": logins | seal.providers})})


def why_no_own_logins(project: ApprovedProject) -> str:
    """Returns why this box gets none of them, or nothing if it does."""
    config, workspace = project.config, project.workspace
    if workspace.native or workspace.cluster or not project.gets_own_logins:
        return f"{'a native install' if workspace.native else 'a pod'} has no gateway"
    if config.seal and not config.seal.open:
        return "the box is sealed"
    if config.box.network == "host":
        return 'with network = "host", every user of the machine could reach its gateway'
    return "the box has no network" if config.box.network == "none" else ""


def _own_providers(project: ApprovedProject) -> dict[str, Provider]:
    """A key that the box gets inside takes priority. A network of the user's own may be meant to lead nowhere."""
    if not (logins := own_logins.read(own_logins.file_of(project.workspace))):
        return {}
    config, found = project.config, dict[str, Provider]()
    inside = {*config.box.env, *config.image.env, *filter(inputs.variable, config.box.pass_env)}
    if file := _env_file(project):
        inside |= {name for name, value in Keys(env_file=str(inputs.watch(Path(file)))).for_box()[1].items() if value}
    for name, login in logins.items():
        is_out_of_reach = login.url and destination_of(login.url).is_on_loopback and config.box.network != "bridge"
        if not (is_out_of_reach or inside & {providers.usual_variable(name), *providers.key_variables().get(name, [])}):
            found[name] = OwnProvider.model_construct(
                login=login.kind != own_logins.KEY,
                key_env=OWN_KEY + re.sub(r"\W", "_", name) if login.key else None,
                url=login.url or None,
                is_token=name == "anthropic" and login.key.startswith("sk-ant-oat"),
            )
    return found


def _shell_proxy(project: ApprovedProject) -> SplitResult | None:
    named = not project.workspace.remote and (inputs.variable("HTTPS_PROXY") or inputs.variable("https_proxy"))
    return urlsplit(named if "://" in named else f"http://{named}") if named else None


def _proxy_of_the_shell(project: ApprovedProject) -> dict[str, Any]:
    """With no [seal] to name a proxy, the gateway takes the one that the user's own pi would."""
    if not ((proxy := _shell_proxy(project)) and proxy.scheme == "http"):
        return {}
    direct = []
    for entry in (inputs.variable("NO_PROXY") or inputs.variable("no_proxy") or "").replace(",", " ").split():
        with suppress(ValueError):  # a range of addresses, which no provider is named by
            direct.append(str(parse_destination(f".{entry.lstrip('*.')}")))
    login, _, server = proxy.netloc.rpartition("@")
    return {"proxy": f"http://{server}", "proxy_login_env": PROXY_LOGIN if login else None, "no_proxy": direct}


def upstreams_of(config: Config) -> list[Upstream]:
    return [_upstream(name, given) for name, given in (config.seal.providers if config.seal else {}).items()]


def _upstream(name: str, given: Provider) -> Upstream:
    key_env = "" if given.login else given.key_env or providers.usual_variable(name)
    is_token = given.login or (isinstance(given, OwnProvider) and given.is_token)
    token = "ANTHROPIC_OAUTH_TOKEN" if is_token and name == "anthropic" else key_env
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
    placeholder = _chatgpt_placeholder() if name == "openai-codex" else known["shape"] + PLACEHOLDER
    return Upstream(name, key_env, apis, placeholder, isinstance(given, OwnProvider))


def _chatgpt_placeholder() -> str:
    """pi reads the account from the token."""
    claims = json.dumps({"https://api.openai.com/auth": {"chatgpt_account_id": "placeholder"}})
    return f"{PLACEHOLDER}.{base64.b64encode(claims.encode()).decode()}.unsigned"


def box_variables(config: Config) -> dict[str, str]:
    """Returns a sealed box's variables. They do not depend on seal.allow, so changing that needs no new box."""
    if not config.seal:
        return {}
    found, entries, own = {} if config.seal.open else _proxy_variables(), {}, {}
    for each in upstreams_of(config):
        found |= each.variables
        entry = {"baseUrl": GATEWAY_URL + each.route}
        entry |= {"apiKey": each.placeholder} if each.is_own or each.name not in providers.key_variables() else {}
        if each.is_own:
            own[each.name] = {"entry": entry, "url": each.apis[0].url}
        else:
            entries[each.name] = entry
    seal: dict[str, object] = {"providers": entries, **({} if config.seal.open else {"proxy_port": PROXY_PORT})}
    return {**found, "PIBOX_SEAL": json.dumps(seal | ({"logins": own} if own else {}), sort_keys=True)}


def configured_part(seal: str) -> str:
    """Takes the user's own logins out of a box's PIBOX_SEAL. A box without those is out of date, but no less safe."""
    content = json.loads(seal or "{}")
    if not content.pop("logins", None):
        return seal
    return json.dumps(content, sort_keys=True)


def _proxy_variables() -> dict[str, str]:
    proxies = dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{PROXY_PORT}")
    proxies["NO_PROXY"] = "localhost,127.0.0.1,::1"
    return {**proxies, **{name.lower(): value for name, value in proxies.items()}, "NODE_USE_ENV_PROXY": "1"}


class SealedRepository(NamedTuple):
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


def repositories_of(config: Config) -> list[SealedRepository]:
    found = []
    for name, given in (config.seal.git if config.seal else {}).items():
        netloc, _, path = name.removesuffix(".git").partition("/")
        found.append(SealedRepository(netloc.lower(), f"/{path}", given.token_env, given.push, given.user))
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


def secret_variables(config: Config) -> list[str]:
    """Returns the variables whose values only the gateway gets."""
    names = [each.key_env for each in upstreams_of(config)] + [each.token_env for each in repositories_of(config)]
    proxy = outer_proxy_of(config)
    return list(dict.fromkeys(filter(None, [*names, proxy.login_env if proxy else None])))


def login_providers(config: Config) -> list[str]:
    return [each.name for each in upstreams_of(config) if each.has_login]


def keyed_servers(config: Config) -> list[Destination]:
    """Returns the hosts to which the gateway sends a credential."""
    named = [each.server for each in upstreams_of(config)] + [each.server for each in repositories_of(config)]
    return list(dict.fromkeys(named))


def loopback_ports(config: Config) -> list[int]:
    """Returns the ports of the user's own machine that the gateway needs."""
    proxy = outer_proxy_of(config)
    named = [*keyed_servers(config), *([proxy.server] if proxy else [])]
    return list(dict.fromkeys(each.ports[0] for each in named if each.is_on_loopback))


def refusal_in(error: str) -> str | None:
    """Returns the gateway's message, if that is the error that pi got, and it is about a budget that is used up."""
    found = re.search(re.escape(USED_UP) + '([^"]*)', error)
    return found[1] if found else None


def _env_file(project: ApprovedProject) -> str | None:
    named = project.config.box.env_file
    return str(project.real_path(project.host_path(named))) if named else None


def keys_of(project: ApprovedProject) -> Keys:
    """A provider of the config that has no key in the shell gets the one of `pibox login`, for the same address."""
    config, file = box_config(project), own_logins.file_of(project.workspace)
    upstreams = upstreams_of(config)
    logins = own_logins.read(file) if upstreams else {}
    stored = [
        (each.key_env, each.name)
        for each in upstreams
        if config.seal and each.name in logins and logins[each.name].key and not each.has_login
        if logins[each.name].url.rstrip("/") == (config.seal.providers[each.name].url or "").rstrip("/")
    ]
    replaced = [name for each in upstreams for name in each.variables]
    return Keys(config.box.pass_env, _env_file(project), secret_variables(config), replaced, stored, str(file))


def gateway_keys(project: ApprovedProject) -> dict[str, str]:
    keys, proxy = keys_of(project), _shell_proxy(project) if not project.config.seal else None
    has_login = proxy and PROXY_LOGIN in keys.sealed
    return keys.for_gateway() | ({PROXY_LOGIN: proxy.netloc.rpartition("@")[0]} if proxy and has_login else {})
