"""The files that configure a gateway. Nothing here talks to an engine."""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from urllib.parse import urlsplit

from pibox.core.advice import advise
from pibox.core.errors import BadInput
from pibox.core.templates import render
from pibox.project.config.entries import Destination
from pibox.project.config.schema import Config
from pibox.targets.box import seal
from pibox.targets.box.seal import GATEWAY_URL, PROXY_PORT, outer_proxy_of, upstreams_of
from pibox.targets.container import relay, rules
from pibox_entry import login_helper

Files = dict[str, bytes]
FOLDER = "/dev/shm/gateway"
MARK = "pibox-request"  # begins each line of the log
HOP_PORT = 18130  # in the gateway, for a seal.proxy on the user's loopback
PLAIN_KEY = re.compile(r"[\w.~+/=:@%!*,|^&#-]{1,4000}", re.ASCII)  # it is written into the config of nginx
DENIED = "pibox: the seal does not allow %H:%p, or its address. The user can allow it with: pibox allow\n"
FAILED = "pibox: the gateway could not reach %H:%p (%c).\n"
ERRORS = ("CONNECT_FAIL", "DNS_FAIL", "READ_ERROR", "READ_TIMEOUT", "ZERO_SIZE_OBJECT", "INVALID_REQ", "INVALID_URL")


def _own_address(name: str) -> str:
    """On the host's own network, each gateway needs a loopback address to itself."""
    own = hashlib.sha256(name.encode()).digest()
    return f"127.{own[0] or 1}.{own[1]}.{own[2] or 1}"


def _proxy_address(name: str, config: Config) -> Destination | None:
    """Returns where the gateway finds seal.proxy."""
    if not (proxy := outer_proxy_of(config)):
        return None
    return Destination(_own_address(name), HOP_PORT) if proxy.server.is_on_loopback else proxy.server


def lasting(name: str, config: Config, *, is_metered: bool) -> Files:
    """Returns the files that only a new gateway reads."""
    assert config.seal
    squid, servers, proxy = f"{_own_address(name)}:{PROXY_PORT}", seal.keyed_servers(config), outer_proxy_of(config)
    routes = [(f"UNIX-LISTEN:/dev/shm/server{n},fork", _route_to(each, name, config)) for n, each in enumerate(servers)]
    if proxy and proxy.server.is_on_loopback:
        routes.append((relay.serving_port(HOP_PORT, _own_address(name)), relay.to_loopback(proxy.server.ports[0])))
    files = {
        "nginx.conf": render(
            "gateway/nginx.conf.j2",
            upstreams=upstreams_of(config),
            repositories=seal.repositories_of(config),
            servers=servers,
            is_metered=is_metered,
            unreached=f"does not answer{', seal.proxy refuses it' if proxy else ''}, or its certificate is not trusted",
            up_command=advise("up"),
            login_command=advise("login"),
            git_route=seal.ROUTE,
            gateway_url=GATEWAY_URL,
            token_socket=login_helper.SOCKET,
            folder=relay.FOLDER,
            mark=MARK,
            split=urlsplit,
        )
    }
    if not config.seal.open:
        # squid does not listen while it reads a new config.
        routes.append((relay.serving_socket("proxy", 0o666), f"TCP:{squid},nodelay,retry=100,interval=0.05"))
        files |= {f"errors/ERR_{each}": FAILED.encode() for each in ERRORS}
        files |= {"errors/ERR_ACCESS_DENIED": DENIED.encode(), "proxy": squid.encode()}
        files["squid.conf"] = render("gateway/squid.conf.j2", proxy_address=squid, proxy=proxy, mark=MARK)
    # So that another proxy makes another gateway.
    files["outer-proxy"] = json.dumps(proxy).encode()
    return files | {"routes": "".join(f"{source} {sink}\n" for source, sink in routes).encode()}


def _route_to(server: Destination, name: str, config: Config) -> str:
    if server.is_on_loopback:
        return relay.to_loopback(server.ports[0])
    proxy, address = outer_proxy_of(config), _proxy_address(name, config)
    if not (proxy and address and proxy.takes(server)):
        return f"TCP:{server},nodelay,connect-timeout=30"
    login = f",proxy-authorization-file={FOLDER}/proxy-login" if proxy.login_env else ""
    return f"PROXY:{address._replace(port=None)}:{server},proxyport={address.port},nodelay,connect-timeout=30{login}"


def allowing(allowed: Sequence[Destination]) -> Files:
    return {
        "allowed": "".join(f"{each}\n" for each in allowed).encode(),
        "allowed.conf": render("gateway/allowed.conf.j2", allowed=allowed, forbidden=rules.forbidden(allowed)),
    }


def secret(name: str, config: Config, keys: Mapping[str, str]) -> Files:
    """Returns the files with the keys. A key that is missing gives an empty value."""
    lines = {variable: f'set $key "{keys.get(variable, "")}";\n' for variable in seal.secret_variables(config)}
    for number, each in enumerate(seal.repositories_of(config)):
        lines[each.token_env] += f'set $repository{number} "{each.basic_login(keys.get(each.token_env, ""))}";\n'
    files = {f"key-{variable}": text for variable, text in lines.items()}
    if (proxy := outer_proxy_of(config)) and (address := _proxy_address(name, config)):
        login = f" login={proxy.escaped_login(keys)}" if proxy.login(keys) else ""
        options = f"default no-query no-digest no-netdb-exchange{login}"
        files["peer.conf"] = f"cache_peer {address.host} parent {address.port} 0 {options}\n"
        files["proxy-login"] = proxy.login(keys)
    return {file: text.encode() for file, text in files.items()}


def require_usable(config: Config, keys: Mapping[str, str]) -> None:
    proxy = outer_proxy_of(config)
    for name, key in keys.items():
        is_plain = PLAIN_KEY.fullmatch(key)
        if proxy and name == proxy.login_env and not (is_plain and ":" in key):
            hint = "Write any space, quote, $ or % in it as in a URL: for example, %24 for $."
            raise BadInput("config", f"{name} must be the proxy's USER:PASSWORD.", hint)
        if not is_plain:
            message = f"{name} is not a valid API key or token: it has a space, a quote or another unusual character."
            raise BadInput("config", message)
    for each in upstreams_of(config):
        is_subscription = each.name == "anthropic" and keys.get(each.key_env, "").startswith("sk-ant-oat")
        if is_subscription and not each.placeholder.startswith("sk-ant-oat"):
            message = f"{each.key_env} is a subscription token, which pi sends differently from an API key."
            hint = 'Export it as ANTHROPIC_OAUTH_TOKEN, and set key_env = "ANTHROPIC_OAUTH_TOKEN".'
            raise BadInput("config", message, hint)


def note(config: Config) -> bytes:
    """Returns what the agent is told about the gateway."""
    assert config.seal
    given = {"upstreams": upstreams_of(config), "repositories": seal.repositories_of(config)}
    return render("gateway/note.md.j2", is_open=config.seal.open, folder=relay.FOLDER, **given)
