"""Offers the host's default keys, such as id_ed25519, to a connection for which the config names no key.

That is what ssh does with its own defaults. But IdentityFile adds up, so the sidecar needs a condition for them.
"""

from __future__ import annotations

import shlex

from .keys import DEFAULT_KEYS
from .parse import Line, has_final_pass, quote
from .spec import Layout

# Its arguments are the alias, the remote user and the local user. The placeholder turns ssh's own defaults off.
_SCRIPT = """\
# Succeeds if the ssh config names a key for this connection. `ssh -G` connects to nothing.
[ -z "$PIBOX_ASKING_SSH" ] || exit 1 # a config that includes the sidecar would run this script without end
export PIBOX_ASKING_SSH=1
if [ "$2" = "$3" ]; then user=; else user=$2; fi
ssh -G -T -F {config} -o IdentityFile=pibox-placeholder ${{user:+-l "$user"}} -- "$1" 2>/dev/null |
    grep -a '^identityfile ' | grep -qv pibox-placeholder"""


def script(layout: Layout) -> str:
    return _SCRIPT.format(config=shlex.quote(layout.users_config))


def default_key_lines(
    layout: Layout, keys: list[str], top: list[Line], nested: list[Line], excluded: tuple[str, ...]
) -> list[str]:
    """Returns a block for the top of the sidecar, where %r is still the user from the command line."""
    named = _hosts_with_a_key(top, nested)
    if named is None:
        command = f"sh {shlex.quote(layout.key_script).replace('%', '%%')} '%n' '%r' '%u'"
        others = f"!originalhost {','.join(excluded)} " if excluded else ""
        condition = f'Match !canonical {others}!exec "{command}"'  # !canonical: only when ssh first reads the config
    else:
        condition = " ".join(["Host *", *(quote(f"!{pattern}") for pattern in dict.fromkeys([*excluded, *named]))])
    keys = [*keys, *(f"{layout.home}/.ssh/{name}" for name in DEFAULT_KEYS)]
    return [condition, *(f"  IdentityFile {quote(key)}" for key in keys), "Match all"]


def _hosts_with_a_key(top: list[Line], nested: list[Line]) -> list[str] | None:
    """Returns their patterns, or None if only ssh can tell, as for a key under Match."""
    if any(line.keyword == "identityfile" for line in nested):
        return None
    named: list[str] = []
    block: list[str] | None = ["*"]
    for line in top:
        if line.opens_block:
            is_plain = line.keyword == "host" and "!" not in line.rest
            block = line.words if is_plain else ["*"] if line.words == ["all"] else None
        elif line.keyword == "include" and not line.rest.isdigit():  # in the box's own config, so it was not followed
            return None
        elif line.keyword == "identityfile":
            if block is None:
                return None
            named += block
            block = []  # a second key in this block adds nothing
    return None if named and has_final_pass([*top, *nested]) else named
