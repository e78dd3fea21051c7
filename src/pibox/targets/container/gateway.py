"""The gateway's container: squid for the allowed hosts, and nginx for the credentials and the meter."""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import cached_property, partial

from pibox.core.advice import advise
from pibox.core.errors import PiboxError
from pibox.core.inputs import digest_of
from pibox.image import side_builds
from pibox.image.tools import ask, tools_image, tools_tag, trusted_base
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import Destination, parse_destination
from pibox.system.engine import labels, spec
from pibox.system.engine.objects import Container
from pibox.system.engine.spec import ContainerSpec
from pibox.system.time_zone import time_zone
from pibox.targets.box import seal
from pibox.targets.container import gateway_files, logins, relay, rules, running_gateway, sidecars, spending
from pibox.targets.container.box import Box
from pibox.targets.container.gateway_files import Files
from pibox.targets.container.sidecars import Sidecar, State
from pibox.targets.container.volume import claimed
from pibox_entry.ready import NOTE


class Gateway:
    def __init__(self, project: ApprovedProject, box_image: str) -> None:
        """`box_image` has the tools and the pi that are asked for registries and prices."""
        self.project, self.config, self.box_image = project, seal.box_config(project), box_image
        self.name = running_gateway.name_of(project.workspace.name)
        self.allowed = rules.allowed(project, partial(partial(ask, project.engine), box_image))
        self.is_metered = bool(spending.budgets(project))

    @cached_property
    def image(self) -> str:
        return tools_image(self.project, kind=_kind(self.project))

    @cached_property
    def _lasting_files(self) -> Files:
        return gateway_files.lasting(self.name, self.config, is_metered=self.is_metered)

    @cached_property
    def _meter_files(self) -> Files:
        return {"meter.json": spending.meter_config(self.project)} if self.is_metered else {}

    def _digest(self, box: Box) -> str:
        files = {name: content.hex() for name, content in self._lasting_files.items()}
        return digest_of(files, self.config.box.network, time_zone(), box.run_id)

    def beside(self, box: Box) -> Sidecar:
        return Sidecar(
            self.name,
            labels.RELAY,
            box.name,
            self._digest(box),
            partial(self._launch, box),
            partial(self._is_usable, box),
        )

    def _is_usable(self, box: Box, found: Container) -> bool:
        """A gateway that allows more than the config is replaced, so that no connection outlives its rule."""
        image = box.engine.api.image(self.image)
        allowed = running_gateway.allowed_by(box.engine, box.name) if image and image.id == found.image_id else None
        return allowed is not None and {*allowed} <= {*self.allowed}

    def differences(self, box: Box) -> list[str]:
        """Compares a running gateway with the config."""
        if not ((found := box.engine.api.container(self.name)) and found.running):
            return []
        if (allowed := running_gateway.allowed_by(box.engine, box.name)) is None:
            return [running_gateway.RESTARTED]
        sentences = [] if {*allowed} == {*self.allowed} else ["The gateway allows other hosts than seal.allow."]
        if sidecars.diff(self._digest(box), found) is State.OUTDATED:
            sentences.append("The gateway was started for another [seal] table.")
        elif any(
            running_gateway.read(box.engine, box.name, file) != content for file, content in self._meter_files.items()
        ):
            sentences.append("The gateway has another spending cap, or other prices, than the config.")
        return sentences

    def _launch(self, box: Box, marks: dict[str, str]) -> None:
        config = self.config
        mounts = [relay.sockets_mount(box.name), *spending.mounts(self.project, self.image)]
        mounts += [logins.create_tokens_volume(box.engine, box.name)] if seal.login_providers(config) else []
        gateway = ContainerSpec(
            self.image,
            entrypoint=running_gateway.SCRIPT,
            name=self.name,
            labels=marks,
            user=spending.NOBODY,
            env={"TZ": zone} if (zone := time_zone()) else {},  # for the day of seal.max_cost
            mounts=mounts,
            network=config.box.network,
            reaches_host=config.box.network not in ("host", "none"),
            read_only=True,
            # Large requests wait in /dev/shm.
            extra=["--stop-timeout=0", "--ulimit=core=0", "--shm-size=256m", *spec.LIMITED_LOG],
        )
        spec.launch(box.engine, gateway)

    def load(self, keys: Mapping[str, str]) -> None:
        files = self._lasting_files | self._meter_files | gateway_files.allowing(self.allowed)
        if self.is_metered:
            files |= spending.shared_cap(self.project)
            files["prices.json"] = json.dumps(spending.prices_of_providers(self.project, self.box_image)).encode()
        secret = gateway_files.secret(self.name, self.config, keys)
        running_gateway.load(self.project.engine, self.project.workspace.name, files | secret)


def _kind(project: ApprovedProject) -> str:
    return "meter" if spending.budgets(project) else "gateway" if project.config.seal else "keys"


def build_meanwhile(project: ApprovedProject) -> None:
    """Starts on the gateway's image, so that it is ready when the box's own is."""
    kind = _kind(project)
    with suppress(PiboxError):  # the start says what is wrong
        if not project.engine.api.image(tools_tag(project, base := trusted_base(project, kind), kind)):
            side_builds.start(project.engine, partial(tools_image, project, base, kind))


def is_for(project: ApprovedProject, box: Box) -> bool:
    """Whether the config describes a gateway for this box, which may be an outdated one."""
    if not (seal.box_config(project).seal and box.label("seal")):
        return False
    return bool(project.config.seal) or "proxy_port" not in json.loads(box.label("seal"))


def open_gateway(gateway: Gateway, box: Box) -> tuple[list[str], list[str]]:
    """Starts the gateway if needed, and loads it. Returns a note for each key, and for each login, that is missing."""
    project, keys, given = gateway.project, seal.keys_of(gateway.project), seal.gateway_keys(gateway.project)
    if {*keys.sealed} - {*given}:  # a key that this shell lacks stays as an earlier one gave it
        given = running_gateway.held_keys(box.engine, box.name) | given
    with ThreadPoolExecutor(2) as meanwhile:
        wanted = seal.login_providers(gateway.config)
        serving = meanwhile.submit(copy_context().run, logins.serve, project, box, given) if wanted else None
        is_new = not sidecars.is_current(box.engine, gateway.beside(box))
        telling = meanwhile.submit(copy_context().run, tell_the_agent, project, box) if is_new else None
        with claimed(box.engine, box.label("volume"), own=box, beside=box.sharing, allowing=gateway.allowed):
            if is_new:
                running_gateway.remove_gateway(project.workspace)
                sidecars.renew(box.engine, gateway.beside(box))
            gateway.load(given)
    if telling:
        telling.result()
    unset = [name for name in keys.sealed if name not in given]
    absent = [name for name in wanted if serving and name not in serving.result()]
    return (
        [f"{name} is not set in your shell, so the gateway cannot add it to requests." for name in unset],
        [f"You are not logged in to {name}. Run: {advise('login', name)}" for name in absent],
    )


def tell_the_agent(project: ApprovedProject, box: Box) -> None:
    if is_for(project, box):
        write = f"cat /opt/pibox/note/SKILL.md - >{NOTE}/SKILL.md"
        box.as_user.run("sh", "-c", write, stdin=gateway_files.note(seal.box_config(project)))


def allow_at_once(box: Box, more: list[Destination]) -> bool:
    """Adds to what the box's gateway allows, and closes no connection. Returns False if that needs a new gateway."""
    if (listed := running_gateway.read(box.engine, box.name, "allowed")) is None:
        return False
    allowed = list(dict.fromkeys([*map(parse_destination, listed.decode().split()), *more]))
    with claimed(box.engine, box.label("volume"), own=box, beside=box.sharing, allowing=allowed):
        running_gateway.load(box.engine, box.name, gateway_files.allowing(allowed))
    return True
