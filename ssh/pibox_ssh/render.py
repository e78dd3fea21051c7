"""The sidecar's text. In ssh_config the first value wins, so the order is the precedence."""

from __future__ import annotations

from typing import NamedTuple

from .control import control_lines
from .keys import DEFAULT_KEYS
from .parse import Line, aliases, quote
from .spec import Layout, Spec

HOST_ALIASES = ("host", "mac")
HOST_KEY_ALIAS = "pibox-host"


class Ingredients(NamedTuple):
    own_config: str | None  # the ~/.ssh/config in the box, unless ssh rejects it
    copy: str | None  # the cleaned copy of the host's
    lines: list[Line]  # of both
    default_keys: list[str]  # the host's id_ed25519 and the like
    known_hosts: list[str]  # the host's


def render(spec: Spec, layout: Layout, given: Ingredients) -> list[str]:
    lines = ["# pibox makes this file again at every start. Your own hosts go in ~/.ssh/config."]
    lines += [f"Include {quote(given.own_config)}"] if given.own_config else []
    lines += ["UpdateHostKeys no"]  # it would try to rewrite the host's read-only known_hosts
    if spec.host_address:
        lines += _host_block(spec, layout)
    if given.copy:
        # A `Host *` of the user's would give the way back to the host a ProxyJump or a RemoteCommand.
        condition = f"Match !originalhost {','.join(HOST_ALIASES)}" if spec.host_address else "Match all"
        lines += ["", "# ssh.include, then the host's config, cleaned.", condition, f"  Include {quote(given.copy)}"]
    if given.default_keys:
        lines += _default_keys(spec, layout, given)
    known_hosts = [layout.known_hosts, f"{layout.home}/.ssh/known_hosts", *given.known_hosts]
    return [
        *lines,
        "",
        *control_lines(f"{layout.runtime}/cm", aliases(given.lines), spec.control_persist),
        "  ConnectTimeout 15",
        "  StrictHostKeyChecking accept-new",  # an agent's shell cannot be asked. A changed key is still refused
        f"  UserKnownHostsFile {' '.join(map(quote, known_hosts))}",
        f"  Include {quote(layout.system_config)}",  # which -F skips, and whose place in /etc the sidecar has taken
        *(_default_user(spec.user, given.lines) if spec.user and given.copy else []),
    ]


def _default_user(user: str, lines: list[Line]) -> list[str]:
    """Where the config has ssh read it a second time, a User found then must still win."""
    matched = {word.lower() for line in lines if line.keyword == "match" for word in line.words}
    canonical = any(line.keyword == "canonicalizehostname" and line.words != ["no"] for line in lines)
    return ["Match final" if "final" in matched or canonical else "Host *", f"  User {quote(user)}"]


def _host_block(spec: Spec, layout: Layout) -> list[str]:
    return [
        "",
        f"Host {' '.join(HOST_ALIASES)}",
        f"  HostName {spec.host_address}",
        f"  Port {spec.host_port}",
        f"  User {quote(spec.host_user or '')}",
        f"  IdentityFile {quote(layout.jump_key)}",
        "  IdentitiesOnly yes",
        "  PreferredAuthentications publickey",
        f"  HostKeyAlias {HOST_KEY_ALIAS}",
    ]


def _default_keys(spec: Spec, layout: Layout, given: Ingredients) -> list[str]:
    """IdentityFile adds up and turns ssh's own defaults off, so this is only for hosts that name no key."""
    named: list[str] = list(HOST_ALIASES) if spec.host_address else []
    block = ["*"]
    for line in given.lines:
        if line.opens_block:
            is_plain = line.keyword == "host" and "!" not in line.rest
            block = line.words if is_plain else ["*"] if line.words == ["all"] else []
        elif line.keyword == "identityfile":
            named += block
    keys = [*given.default_keys, *(f"{layout.home}/.ssh/{name}" for name in DEFAULT_KEYS)]
    patterns = " ".join(["*", *(quote(f"!{pattern}") for pattern in dict.fromkeys(named))])
    return ["", f"Host {patterns}", *(f"  IdentityFile {quote(key)}" for key in keys)]
