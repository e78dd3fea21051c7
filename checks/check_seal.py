"""Checks the seal and the hidden paths from inside the box. Nothing outside is contacted."""

from __future__ import annotations

import hashlib
import json
import os
import re
import secrets
import shlex
import unicodedata
from collections.abc import Iterator
from typing import Literal

import pytest
from testinfra.host import Host

from .expected import Seal, advise, expected
from .settings import Settings
from .verdicts import Say, could_not_ask, fail, warn

SEARCH_TIME = 300
NORMAL_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")
ROUTES = """
awk 'NR > 1 && $1 != "lo" { print $1 }' /proc/net/route || echo unknown
awk '$NF != "lo" { print $NF }' /proc/net/ipv6_route
"""
# The box is told only how a key begins and how long it is. What fits that is compared here.
SEARCH = """
search() { rg --no-config --text --only-matching --with-filename --null -N --no-messages --no-unicode "$@"; }
search -e "$1" /proc/[0-9]*/environ /proc/[0-9]*/cmdline
search -uu --max-filesize 50M -g '!node_modules' -g '!.git' -g '!jiti' -e "$1" \\
    ~ "$PWD" /tmp /var/tmp /dev/shm /opt/pibox /etc | sort -u
"""
PAST_THE_GATEWAY = """
(env.PIBOX_SEAL | fromjson | .providers) as $sealed | .providers | to_entries[] | $sealed[.key].baseUrl as $gateway
| select($gateway) | .value.models[]? | select((.baseUrl // $gateway) != $gateway) | .id
"""
STORED = r"""
import json, re, sys
def read(name):
    try:
        return open(sys.argv[1] + "/" + name, encoding="utf-8-sig").read()
    except (OSError, ValueError):
        return ""
is_real = lambda key: len(key) > 15 and key[0] not in "$!" and "pibox-placeholder" not in key
for name in ("auth.json", "models.json"):
    if any(map(is_real, re.findall(r'"(?:key|apiKey|access|refresh)"\s*:\s*"([^"]*)"', read(name)))):
        print(name)
"""


@pytest.fixture
def seal() -> Seal:
    return expected().seal or pytest.skip()


def check_no_route(seal: Seal, host: Host, say: Say) -> None:
    if not seal.proxy_port:
        pytest.skip()
    if ways := set(host.run(ROUTES).stdout.split()):
        fail(f"The box has direct network access, through {', '.join(sorted(ways))}. Run `{advise('recreate')}`.")
    say("the box has no route but loopback")


def check_gateway(seal: Seal, host: Host, say: Say) -> None:
    if not seal.proxy_port:
        asking = "curl -q -s -m 20 -o /dev/null -w %s --noproxy '*' %s"
        if host.run(asking, "%{http_code}", f"http://127.0.0.1:{seal.providers_port}/").stdout != "404":
            fail(f"The gateway does not answer, so pi cannot reach its providers. To start it, run `{advise('up')}`.")
        say("the gateway answers")
        return
    name = f"{secrets.token_hex(4)}.pibox-verify.invalid"
    proxy = f"http://127.0.0.1:{seal.proxy_port}"
    status = host.run(
        "curl -q -s -m 20 -o /dev/null -w %s --noproxy '' -x %s %s", "%{http_connect}", proxy, f"https://{name}"
    ).stdout
    if status in ("", "000"):
        fail(f"The gateway does not answer, so the box has no network at all. To start it, run `{advise('up')}`.")
    if status != "403":
        fail(
            f"The gateway answered {status} for a host that is not allowed, and should have refused it. Run "
            f"`{advise('recreate')}`."
        )
    say("the gateway refuses a host that is not allowed")


def check_gateway_keys(seal: Seal, host: Host, settings: Settings, say: Say) -> None:
    if not (seal.key_names or seal.logins):
        pytest.skip()
    if not seal.has_login_helper:
        fail(f"The helper that renews your logins does not run. To start it, run `{advise('up')}`.")
    if seal.absent_logins:
        fail(f"You are not logged in to {seal.absent_logins[0]}. Run `{advise('login', seal.absent_logins[0])}`.")
    if seal.gateway_lacks:
        fail(
            f"The gateway does not have {', '.join(seal.gateway_lacks)}. Run `{advise('up')}` in a shell where "
            "that is set."
        )
    if seal.gateway_differs:
        warn(
            f"The gateway has another {', '.join(seal.gateway_differs)} than your shell. To update the "
            f"gateway, run `{advise('up')}`."
        )
    if models := host.run("jq -r %s %s", PAST_THE_GATEWAY, f"{settings.agent}/models.json").stdout.split():
        warn(f"The model {models[0]} bypasses the gateway, and so gets no key. Remove its baseUrl from models.json.")
    say("the gateway has each key")


def check_no_key(seal: Seal, host: Host, say: Say) -> None:
    if not (seal.key_names or seal.logins):
        pytest.skip()
    keys: dict[str, tuple[str, int, str]] = json.loads(os.environ["PIBOX_SEALED_KEYS"])
    shapes = sorted({(size, start) for start, size, _ in keys.values()})
    pattern = "|".join(rf"{re.escape(start)}[!#-&*-:=@-Z^_a-z|~]{{{size - len(start)},}}" for size, start in shapes)
    done = host.run(f"set -- {shlex.quote(pattern or '$^')}\n{SEARCH}\nrg -V", timeout=SEARCH_TIME) if keys else None
    if done and done.rc:
        could_not_ask(f"The box could not be searched: {done.stderr.strip()[-200:]}")
    found = [line.partition("\0") for line in done.stdout.splitlines()] if done else []
    for name, key in keys.items():
        if places := sorted({path for path, _, text in found if _holds(text, *key)}):
            fail(f"The real {name} is in the box: {', '.join(places[:5])}. Remove or hide it there, and rotate it.")
    if unset := [name for name in seal.key_names if name not in keys]:
        warn(f"{', '.join(unset)} is not set here, so the box was not searched for it.")
    say(f"no process, and no file in the home or the workspace, has {', '.join(keys) or 'a login'}")


def _holds(text: str, start: str, size: int, digest: str) -> bool:
    places = (each.start() for each in re.finditer(f"(?={re.escape(start)})", text))
    return any(hashlib.sha256(text[place : place + size].encode()).hexdigest() == digest for place in places)


def check_logins(seal: Seal, host: Host, settings: Settings, say: Say) -> None:
    if files := host.check_output(shlex.join([expected().python, "-IS", "-c", STORED, settings.agent])).split():
        warn(f"A real credential is in {' and '.join(files)}, where the agent can read it. /logout removes a login.")
    say("no credential is stored in the box")


def check_hidden(host: Host, say: Say) -> None:
    if not (paths := expected().hidden) and not expected().not_there:
        pytest.skip()
    script = """for path; do
        if [ -d "$path" ]; then [ -z "$(ls -A "$path")" ]; else [ ! -s "$path" ]; fi &&
            mountpoint -q "$path" || echo "$path"
    done"""
    if shown := host.check_output(f"set -- {shlex.join(paths)}\n{script}").splitlines():
        fail(
            f"The box can read {', '.join(shown)}. To hide it again, run `{advise('up')}`, or "
            f"`{advise('recreate')}` if the box is busy."
        )
    script = """for path; do
        if [ -d "$path" ]; then [ -z "$(ls -A "$path")" ]; else [ ! -s "$path" ]; fi || echo "$path"
    done"""
    spelled = {other: path for path in paths for other in _other_spellings(path)}
    readable = host.check_output(f"set -- {shlex.join(spelled)}\n{script}").splitlines()
    for other in readable:
        if not _is_listed(host, other):
            fail(f"The box can read {spelled[other]} as {other} on this disk. Move it out of the workspace.")
    if expected().not_there:
        warn(f"box.hide names {', '.join(expected().not_there)}, which does not exist. Is it spelled right?")
    say(f"hidden: {', '.join(paths)}")


def _other_spellings(path: str) -> Iterator[str]:
    for name in re.finditer(r"[^/]+", path):
        forms = {name[0].upper(), name[0].lower(), *(unicodedata.normalize(form, name[0]) for form in NORMAL_FORMS)}
        yield from (path[: name.start()] + other + path[name.end() :] for other in sorted(forms - {name[0]}))


def _is_listed(host: Host, path: str) -> bool:
    """Whether the path exists in its own right, and is not another spelling of a hidden one."""
    script = """import os, sys
path = sys.argv[1]
while path != "/" and os.path.basename(path) in os.listdir(os.path.dirname(path)):
    path = os.path.dirname(path)
print(path)"""
    return bool(host.check_output(shlex.join([expected().python, "-IS", "-c", script, path])) == "/")
