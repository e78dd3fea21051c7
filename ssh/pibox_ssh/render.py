"""The sidecar's text. In ssh_config the first value wins, so the order is the precedence."""

from __future__ import annotations

from typing import NamedTuple

from .control import control_lines
from .default_keys import default_key_lines
from .parse import Line, aliases, has_final_pass, quote
from .spec import SYSTEM_KNOWN_HOSTS, Layout, Spec

HOST_ALIASES = ("host", "mac")
HOST_KEY_ALIAS = "pibox-host"


class Ingredients(NamedTuple):
    own_config: str | None  # the ~/.ssh/config in the box, unless ssh rejects it
    copy: str | None  # the cleaned copy of the host's
    top: list[Line]  # the lines of both
    nested: list[Line]  # the lines that the copy includes under a condition
    default_keys: list[str]  # the host's id_ed25519 and the like
    known_hosts: list[str]  # the host's
    system_known_hosts: list[str]  # the host's

    @property
    def lines(self) -> list[Line]:
        return [*self.top, *self.nested]


def render(spec: Spec, layout: Layout, given: Ingredients) -> list[str]:
    lines = ["# pibox makes this file again at every start. Your own hosts go in ~/.ssh/config."]
    if given.default_keys:
        excluded = HOST_ALIASES if spec.host_address else ()
        lines += default_key_lines(layout, given.default_keys, given.top, given.nested, excluded)
    lines += [f"Include {quote(given.own_config)}"] if given.own_config else []
    lines += ["UpdateHostKeys no"]  # it would try to rewrite the host's read-only known_hosts
    if spec.host_address:
        lines += _host_block(spec, layout)
    if given.copy:
        # A `Host *` of the user's would give the way back to the host a ProxyJump or a RemoteCommand.
        condition = f"Match !originalhost {','.join(HOST_ALIASES)}" if spec.host_address else "Match all"
        lines += ["", "# ssh.include, then the host's config, cleaned.", condition, f"  Include {quote(given.copy)}"]
    known_hosts = [layout.known_hosts, f"{layout.home}/.ssh/known_hosts", *given.known_hosts]
    system_known_hosts = " ".join(map(quote, [*SYSTEM_KNOWN_HOSTS, *given.system_known_hosts]))
    return [
        *lines,
        "",
        *control_lines(f"{layout.runtime}/cm", aliases(given.lines), spec.control_persist),
        "  ConnectTimeout 15",
        "  StrictHostKeyChecking accept-new",  # an agent's shell cannot be asked. A changed key is still refused
        f"  UserKnownHostsFile {' '.join(map(quote, known_hosts))}",
        *([f"  GlobalKnownHostsFile {system_known_hosts}"] if given.system_known_hosts else []),
        f"  Include {quote(layout.system_config)}",  # which -F skips, and whose place in /etc the sidecar has taken
        *(_default_user(spec.user, given.lines) if spec.user and given.copy else []),
    ]


def _default_user(user: str, lines: list[Line]) -> list[str]:
    """Where the config has ssh read it a second time, a User found then must still win."""
    return ["Match final" if has_final_pass(lines) else "Host *", f"  User {quote(user)}"]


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
