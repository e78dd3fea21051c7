"""The gateway's container: squid for the allowed hosts, and nginx for the credentials and the meter."""

import hashlib
import json
from collections.abc import Mapping
from functools import cached_property, partial

from pibox.image.asking import ask
from pibox.image.tools import tools_image
from pibox.project.approved import ApprovedProject
from pibox.system.engine import docker_api, labels, spec
from pibox.system.engine.spec import ContainerSpec
from pibox.system.time_zone import time_zone
from pibox.targets.container.box import Box
from pibox.targets.container.network import (
    gateway_files,
    logins,
    outside,
    prices,
    relay,
    request_log,
    rules,
    running_gateway,
    spending,
)
from pibox.targets.container.network.gateway_files import Files


class Gateway:
    def __init__(self, project: ApprovedProject, box_image: str) -> None:
        """`box_image` has the tools and the pi that are asked for registries and prices."""
        self.project, self.box_image = project, box_image
        self.name = running_gateway.name_of(project.workspace.name)
        self.allowed = rules.allowed(project, partial(ask, box_image))
        self.is_metered = bool(spending.budgets(project))

    @cached_property
    def image(self) -> str:
        return tools_image(self.project, kind="meter" if self.is_metered else "gateway")

    @cached_property
    def _lasting_files(self) -> Files:
        return gateway_files.lasting(self.name, self.project.config, is_metered=self.is_metered)

    @cached_property
    def _meter_files(self) -> Files:
        return {"meter.json": spending.meter_config(self.project)} if self.is_metered else {}

    def _digest(self, box: Box) -> str:
        described = (self._lasting_files, self.project.config.box.network, time_zone(), box.run_id)
        return hashlib.sha256(repr(described).encode()).hexdigest()

    def is_reusable(self, box: Box) -> bool:
        """A gateway that allows more than the config is replaced, so that no connection outlives its rule."""
        found, image = docker_api.container(self.name), docker_api.image(self.image)
        if not (found and image and (found.labels.get(labels.RELAY), found.image_id) == (self._digest(box), image.id)):
            return False
        allowed = running_gateway.allowed_by(box.name)
        return allowed is not None and {*allowed} <= {*self.allowed}

    def differences(self, box: Box) -> list[str]:
        """Compares a running gateway with the config."""
        if not ((found := docker_api.container(self.name)) and found.running):
            return []
        if (allowed := running_gateway.allowed_by(box.name)) is None:
            return [running_gateway.RESTARTED]
        sentences = [] if {*allowed} == {*self.allowed} else ["The gateway allows other hosts than seal.allow."]
        if found.labels.get(labels.RELAY) != self._digest(box):
            sentences.append("The gateway was started for another [seal] table.")
        elif any(running_gateway.read(box.name, file) != content for file, content in self._meter_files.items()):
            sentences.append("The gateway has another spending cap, or other prices, than the config.")
        return sentences

    def start(self, box: Box) -> None:
        workspace, config = self.project.workspace, self.project.config
        request_log.remove_gateway(workspace)
        mounts = [relay.sockets_mount(box.name), *spending.mounts(self.project, self.image)]
        mounts += [logins.create_tokens_volume(box.name)] if outside.login_providers(config) else []
        gateway = ContainerSpec(
            self.image,
            entrypoint=running_gateway.SCRIPT,
            name=self.name,
            labels={labels.RELAY: self._digest(box)},
            user=spending.NOBODY,
            env={"TZ": zone} if (zone := time_zone()) else {},  # for the day of seal.max_cost
            mounts=mounts,
            network=config.box.network,
            reaches_host=config.box.network not in ("host", "none"),
            read_only=True,
            # Large requests wait in /dev/shm.
            extra=["--stop-timeout=0", "--ulimit=core=0", "--shm-size=256m", *spec.LIMITED_LOG],
        )
        spec.launch(gateway)

    def load(self, keys: Mapping[str, str]) -> None:
        files = self._lasting_files | self._meter_files | gateway_files.allowing(self.allowed)
        if self.is_metered:
            files |= spending.shared_cap(self.project)
            files["prices.json"] = json.dumps(prices.of_providers(self.project, self.box_image)).encode()
        secret = gateway_files.secret(self.name, self.project.config, keys)
        running_gateway.load(self.project.workspace.name, files | secret)
