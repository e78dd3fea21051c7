"""What verify is told about a seal. It gets enough of each secret to recognise it, but not the secret."""

import hashlib
from dataclasses import replace

from pibox.project.approved import ApprovedProject
from pibox.targets.container import differences
from pibox.targets.container.box import Box
from pibox.targets.container.network import logins, outside, running_gateway
from pibox.targets.container.network.repositories import repositories_of
from pibox.targets.container.network.upstreams import PROVIDERS_PORT, PROXY_PORT
from pibox.targets.container.start import keys_of
from pibox.verify.runner import Fingerprint, FromOutside


def added_to(known: FromOutside, project: ApprovedProject, box: Box) -> FromOutside:
    assert project.config.seal
    keys, held = keys_of(project), running_gateway.held_keys(project.engine, box.name)
    here, wanted_logins = keys.for_gateway(), outside.login_providers(project.config)
    tokens = logins.fingerprints(project.engine, box.name) if wanted_logins else {}
    secrets = here | held
    for each in repositories_of(project.config):
        if each.token_env in secrets:
            secrets[f"login for {each.name}"] = each.basic_login(secrets[each.token_env])
    seal = {
        "proxy_port": None if project.config.seal.open else PROXY_PORT,
        "providers_port": PROVIDERS_PORT,
        "key_names": list(keys.sealed),
        "gateway_lacks": [name for name in keys.sealed if name not in held],
        "gateway_differs": [name for name in held if here.get(name, held[name]) != held[name]],
        "logins": wanted_logins,
        "absent_logins": [name for name in wanted_logins if f"access token of {name}" not in (tokens or {})],
        "has_login_helper": tokens is not None,
    }
    fingerprints = {name: _fingerprint(secret) for name, secret in secrets.items()} | (tokens or {})
    return replace(known, seal=seal, keys=fingerprints, differences=differences.of_keys(keys, held))


def _fingerprint(secret: str) -> Fingerprint:
    return secret[: min(3, len(secret) // 8)], len(secret), hashlib.sha256(secret.encode()).hexdigest()
