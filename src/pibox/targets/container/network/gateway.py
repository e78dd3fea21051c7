"""The gateway's container: squid for the allowed hosts, and nginx for the providers' keys."""

import hashlib
import re
from collections.abc import Mapping
from functools import cached_property
from urllib.parse import urlsplit

from pibox.core.content import tar_of
from pibox.core.errors import BadInput, PiboxError, StepFailed
from pibox.core.templates import render
from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.project.config.destinations import Destination
from pibox.system.engine import docker_api, docker_cli, labels, owned, spec
from pibox.system.engine.objects import Container
from pibox.system.engine.spec import ContainerSpec
from pibox.targets.container.network import journal, relay, rules
from pibox.targets.container.network.upstreams import PROXY_PORT, Upstream, upstreams_of

SCRIPT = "/opt/pibox/bin/gateway"
NOBODY = (65534, 65534)
DENIED = "pibox: the seal does not allow %H:%p, or its address. The user can see why with: pibox logs --network\n"
FAILED = "pibox: the gateway could not reach %H:%p (%c).\n"
ERRORS = ("CONNECT_FAIL", "DNS_FAIL", "READ_ERROR", "READ_TIMEOUT", "ZERO_SIZE_OBJECT", "INVALID_REQ", "INVALID_URL")


class Gateway:
    def __init__(self, project: ApprovedProject) -> None:
        self.npm_default = ""
        self.project, self.upstreams = project, upstreams_of(project.config)
        self.name = f"{project.workspace.name}-{relay.GATEWAY}"
        self.allowed = rules.allowed(project, self._default_registry)

    @cached_property
    def image(self) -> str:
        return tools_image(self.project, kind="gateway")

    def _default_registry(self) -> str:
        npm = ContainerSpec(self.image, ["config", "get", "registry"], entrypoint="npm")
        self.npm_default = owned.run("registry", npm).text
        return self.npm_default

    @property
    def allow_label(self) -> str:
        return _as_label(self.allowed)

    @property
    def note(self) -> bytes:
        return render("gateway/note.md.j2", allowed=self.allowed, upstreams=self.upstreams)

    @cached_property
    def _files(self) -> dict[str, bytes]:
        # On the host's own network, each gateway needs a loopback address to itself.
        own = hashlib.sha256(self.name.encode()).digest()
        proxy = f"127.{own[0] or 1}.{own[1]}.{own[2] or 1}:{PROXY_PORT}"
        routes = [(relay.serving_socket("proxy", 0o666), f"TCP:{proxy},nodelay")]
        routes += [
            (f"UNIX-LISTEN:/dev/shm/provider{n},fork", _route_to(each)) for n, each in enumerate(self.upstreams, 1)
        ]
        given = {"allowed": self.allowed, "forbidden": rules.forbidden(self.allowed), "upstreams": self.upstreams}
        more = {"proxy_address": proxy, "folder": relay.FOLDER, "mark": journal.MARK, "split": urlsplit}
        return {
            **{f"{name}.conf": render(f"gateway/{name}.conf.j2", **given, **more) for name in ("squid", "nginx")},
            **{f"errors/ERR_{name}": FAILED.encode() for name in ERRORS},
            "errors/ERR_ACCESS_DENIED": DENIED.encode(),
            "routes": "".join(f"{source} {sink}\n" for source, sink in routes).encode(),
            "proxy": proxy.encode(),
            "keys": "\n".join(each.key_env for each in self.upstreams).encode(),
        }

    def _digest(self, box_run: str) -> str:
        return hashlib.sha256(
            repr((self._files, self.image, self.project.config.box.network, box_run)).encode()
        ).hexdigest()

    def is_current(self, box_run: str) -> bool:
        found = docker_api.container(self.name)
        return bool(found and found.running and found.labels.get(labels.RELAY) == self._digest(box_run))

    def start(self, box_run: str) -> None:
        """Replaces the gateway, so that no connection outlives the rule that allowed it."""
        workspace, network = self.project.workspace, self.project.config.box.network
        journal.remove_gateway(workspace)
        logging = ["--log-driver=json-file", "--log-opt=max-size=5m", "--log-opt=max-file=2"]
        gateway = ContainerSpec(
            self.image,
            entrypoint=SCRIPT,
            name=self.name,
            labels={
                labels.RELAY: self._digest(box_run),
                labels.ALLOW: self.allow_label,
                labels.NPM_DEFAULT: self.npm_default,
            },
            user=NOBODY,
            mounts=[relay.sockets_mount(workspace.name)],
            network=network,
            reaches_host=network not in ("host", "none"),
            read_only=True,
            extra=["--stop-timeout=0", "--ulimit=core=0", *logging],
        )
        spec.launch(gateway)

    def load(self, keys: Mapping[str, str]) -> list[str]:
        """Sends the config and the keys through stdin, and returns the variables for which the gateway has no key."""
        files = {f"key-{name}": f'set $key "{key}";\n'.encode() for name, key in keys.items()}
        try:
            with tar_of(self._files | files) as archive:
                return docker_cli.run("exec", "-i", self.name, SCRIPT, "load", stdin=archive, timeout=90).text.split()
        except PiboxError:
            docker_cli.require()
            output = docker_cli.run("logs", "--tail=10", self.name, check=False).stderr_tail
            raise StepFailed(
                "gateway", f"The gateway did not start, so the box has no network. {output}".strip()
            ) from None

    def require_usable(self, keys: Mapping[str, str]) -> None:
        for each in self.upstreams:
            if each.key_env in keys:
                if not re.fullmatch(r"[\w.~+/=:@%!*,|^&#-]{1,4000}", keys[each.key_env], re.ASCII):
                    raise BadInput(
                        "config",
                        f"{each.key_env} is not a valid API key: it contains a space, a quote or another unusual "
                        "character.",
                    )
                if each.name == "anthropic" and keys[each.key_env].startswith("sk-ant-oat") and "oat" not in each.shape:
                    message = f"{each.key_env} is a subscription token, which pi sends differently from an API key."
                    raise BadInput(
                        "config",
                        message,
                        'Export it as ANTHROPIC_OAUTH_TOKEN, and set key_env = "ANTHROPIC_OAUTH_TOKEN".',
                    )


def allows_as_configured(project: ApprovedProject, running: Container) -> bool:
    """Compares a running gateway with seal.allow, without starting a container to ask npm."""
    allowed = rules.allowed(project, lambda: running.labels.get(labels.NPM_DEFAULT) or "https://unknown.invalid")
    return running.labels.get(labels.ALLOW) == _as_label(allowed)


def _as_label(allowed: list[Destination]) -> str:
    return " ".join(sorted(map(str, allowed)))


def held_keys(box: str) -> dict[str, str]:
    """Returns the keys that a running gateway has."""
    script = "cd /dev/shm/gateway && grep -H . key-*"
    done = docker_cli.run("exec", f"{box}-{relay.GATEWAY}", "sh", "-c", script, check=False)
    return dict(re.findall(r'(?m)^key-(\w+):set \$key "(.+)";$', done.text))


def _route_to(upstream: Upstream) -> str:
    if upstream.is_on_loopback:
        return relay.to_socket(f"provider-{upstream.port}")
    return f"TCP:{Destination(upstream.host, upstream.port)},nodelay,connect-timeout=30"
