"""Resolves pins with the base image's own npm, so the host needs no Node and runs no package's code."""

import json
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

from pibox.core.content import Content, tar_of
from pibox.core.errors import StepFailed
from pibox.core.process import Done, heartbeat
from pibox.image import builder, node, own_base, side_builds
from pibox.image.base import Base, obtain_base
from pibox.image.tools import tools_image, tools_tag
from pibox.project.approved import ApprovedProject
from pibox.project.lock.file import SERVICE, BasePin
from pibox.project.lock.npmrc import Npmrc, read_npmrc
from pibox.project.lock.update import PinRequest
from pibox.project.pinning import BASE, LockOptions, Pinning, pin_with, starting_pair
from pibox.system.engine import owned
from pibox.system.engine.spec import ContainerSpec
from pibox_entry.protocol import PROGRAM

TIME_LIMIT = 3600
RESOLVE = f"exec {PROGRAM} vendor.resolve /requests"


def pin(project: ApprovedProject, options: LockOptions) -> Pinning:
    if project.config.tools and not options.platform:
        options = options._replace(platform=node.conda_platform(project.engine))
    pair = starting_pair(project, options)
    if project.config.image.dockerfile and options.whole and BASE in options.moving:
        own_base.build(project)
    # Someone who runs a pushed image may never need the base image, so it is fetched only when it is used.
    base = cache(
        lambda: obtain_base(
            project.engine, project.base, pair.base, refresh=BASE in options.moving and not options.dry_run
        )
    )
    keeps_base = (options.locked and not pair.is_own_base) or (project.config.image.from_ and not options.whole)
    base_pin = pair.base if keeps_base else base().pin
    services = _service_pins(project, pair.services, options)
    return pin_with(
        lambda requests: resolve_in_container(project, base(), requests), project, pair, base_pin, options, services
    )


def _service_pins(project: ApprovedProject, old: dict[str, BasePin], options: LockOptions) -> dict[str, BasePin]:
    """An image that no registry has stays without a pin. If it cannot be pulled, the service's start says so."""
    if options.locked or options.dry_run or project.workspace.cluster:
        return {}
    found: dict[str, BasePin] = {}
    for name, service in project.config.services.items():
        is_moving = SERVICE + name in options.moving
        if not service.image or "@" in service.image:
            continue
        try:
            pin = obtain_base(project.engine, service.image, old.get(name), refresh=is_moving, key=SERVICE + name).pin
        except StepFailed as error:
            if is_moving:
                raise StepFailed("image-unreachable", error.detail, f"Check services.{name}.image.") from None
            continue
        found |= {name: pin} if pin else {}
    return found


def resolve_in_container(project: ApprovedProject, base: Base, requests: dict[str, PinRequest]) -> dict[str, Any]:
    """The token goes only to the packages that are approved for it, and never into a base that the workspace names."""
    npmrc, answers = read_npmrc(project.workspace), dict[str, Any]()
    if approved := {name: each for name, each in requests.items() if npmrc.secret and project.has_logins_for(name)}:
        answers |= _resolve(project, tools_image(project), npmrc, approved)
    if others := {name: each for name, each in requests.items() if name not in approved}:
        answers |= _resolve_publicly(project, base, Npmrc(npmrc.public, ""), others)
    return answers


def _resolve_publicly(
    project: ApprovedProject, base: Base, npmrc: Npmrc, requests: dict[str, PinRequest]
) -> dict[str, Any]:
    """The first time, npm starts in a small image while the helpers' one is still being built. Only that has git."""
    answers = dict[str, Any]()
    is_first = not project.engine.api.image(tools_tag(project, base))
    if is_first and side_builds.start(project.engine, partial(tools_image, project, base)):
        answers = _resolve(project, tools_image(project, base, "npm"), npmrc, requests)
        answers = {name: each for name, each in answers.items() if "error" not in each}
    rest = {name: each for name, each in requests.items() if name not in answers}
    return answers | (_resolve(project, tools_image(project, base), npmrc, rest) if rest else {})


def _resolve(project: ApprovedProject, image: str, npmrc: Npmrc, requests: dict[str, PinRequest]) -> dict[str, Any]:
    listed = {name: request.listed for name, request in requests.items()}
    files: dict[str, Content] = {
        f"requests/{name}.tar": request.archive for name, request in requests.items() if request.archive
    }
    files["requests/requests.json"] = json.dumps(listed).encode()
    return npmrc.redact_errors(json.loads(with_npm(project, image, npmrc, RESOLVE, files).stdout))


def with_npm(
    project: ApprovedProject,
    image: str,
    npmrc: Npmrc,
    script: str,
    files: Mapping[str, Content],
    timeout: float = TIME_LIMIT,
) -> Done:
    """Runs a shell script in a container that has these files, the build's network, and the user's npm config."""
    changed = builder.proxies_for_containers(project.engine, project.build_network)
    container = ContainerSpec(
        image,
        ["-c", f"PATH={node.FOLDER}/bin:$PATH; tar -xf - -C / --no-same-owner && {script}"],
        entrypoint="/bin/sh",
        env={"npm_config_userconfig": "/secret/npmrc"},  # on a tmpfs, so that the token stays in memory
        private_env=changed,  # a proxy's address may hold a password
        network=project.build_network,
        capabilities=["DAC_OVERRIDE"],
        extra=["--tmpfs=/secret", *(f"--env={name}" for name in project.machine.proxies if name not in changed)],
    )
    with (
        tar_of({**files, "secret/npmrc": (npmrc.public + npmrc.secret).encode()}) as stdin,
        heartbeat(lambda: "npm"),
    ):
        return owned.one_off(project.engine, "lock", container).run(stdin=stdin, timeout=timeout)
