"""The container that a project should have."""

import json
import logging
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from pibox.core.advice import advise
from pibox.core.inputs import digest_of
from pibox.core.paths import BOX_HOME, CHECKPOINTS_EXTENSION
from pibox.image.build import BuiltImage
from pibox.project.approved import ApprovedProject
from pibox.project.workspace import Workspace
from pibox.system.engine import Engine, labels, owned, spec
from pibox.system.engine.objects import Mount
from pibox.system.engine.spec import ContainerSpec
from pibox.system.machine import Machine
from pibox.system.time_zone import time_zone
from pibox.targets.box import docker, git_settings, guard_report, mounts
from pibox.targets.box.seal import box_config, box_variables
from pibox.targets.box.services import IDLE_COMMAND
from pibox.targets.container import guard, private, relay, rules, ssh
from pibox.targets.container.access import Access
from pibox.targets.container.box import Box, Sharing, masks_of, missing_mounts
from pibox.targets.container.lookup import earlier_place
from pibox_ssh.spec import BUNDLE

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class BoxSpec:
    project: ApprovedProject
    image: BuiltImage

    @property
    def engine(self) -> Engine:
        return self.project.engine

    @cached_property
    def mount_plan(self) -> mounts.MountPlan:
        return mounts.plan_mounts(self.project)

    @cached_property
    def git(self) -> git_settings.GitSettings:
        return git_settings.for_box(self.project, self.mount_plan)

    def git_for(self, box: Box) -> git_settings.GitSettings:
        """Returns the settings for a box that exists, and may be out of date."""
        return git_settings.for_box(self.project, self.mount_plan.with_masks(masks_of(box)))

    @cached_property
    def sharing(self) -> Sharing:
        """What must match to share the volume. [ssh] and [seal] count, because pibox writes files there for them."""
        image, seal = self.engine.api.image(self.image.id), self._seal_variables.get("PIBOX_SEAL", "")
        return Sharing(image.labels.get(f"{labels.PREFIX}.home", "") if image else "", self._ssh, seal)

    @cached_property
    def _seal_variables(self) -> dict[str, str]:
        return box_variables(box_config(self.project))

    @property
    def _ssh(self) -> str:
        return self.project.ssh.model_dump_json(exclude_defaults=True) if self.project.ssh.is_used else ""

    @cached_property
    def container(self) -> ContainerSpec:
        project, workspace = self.project, self.project.workspace
        box, network = project.config.box, project.config.box_network
        is_sealed = project.config.seal is not None and not project.config.seal.open
        mounts = [Mount("volume", project.volume, BOX_HOME), *self.mount_plan.mounts(), *granted_mounts(project)]
        if self._needs_relay_sockets:
            mounts.append(self._sockets)
        env = {
            "PIBOX_SEAL": "",
            **self.git.variables,
            **({"TZ": zone} if "TZ" not in box.env | project.config.image.env and (zone := time_zone()) else {}),
            **({"SSH_AUTH_SOCK": f"{relay.FOLDER}/agent"} if project.ssh.keys == "agent" else {}),
            **self._seal_variables,
            **rules.box_variables(project),
        }
        gpus = f'"{box.gpus}"' if "," in str(box.gpus) else box.gpus  # the option is read as CSV
        limits = {"memory": box.memory, "cpus": box.cpus, "gpus": gpus, "shm-size": box.shm, "pids-limit": box.pids}
        container = ContainerSpec(
            self.image.id,
            IDLE_COMMAND,
            workdir=str(workspace.folder),
            env=env,
            private_env=box.env,
            mounts=[*mounts, *ssh.mounts(project)],
            network=network,
            reaches_host=project.ssh.host_access and box.network != "host" and not is_sealed,
            # As root, the sshd behind `pibox ssh-config` also changes its root and writes audit records.
            capabilities=() if self.engine.ids[0] else ("SYS_CHROOT", "AUDIT_WRITE"),
            extra=[f"--{name}={value}" for name, value in limits.items() if value],
        ).for_user(self.engine.ids)
        return docker.as_client(container) if box.docker else container

    @cached_property
    def access(self) -> Access:
        """A mount keeps the old file when a new one takes its path, so each source's inode is part of the spec."""
        mounts = [*granted_mounts(self.project), *ssh.mounts(self.project)]
        sources = {
            each.target: [*_identify(self.engine.machine, each.source)] for each in mounts if each.type == "bind"
        }
        sources.pop(BUNDLE, None)  # pibox's own folder, which may not exist yet
        return Access(self.container.network, str(self.project.config.box.gpus or ""), sources)

    @cached_property
    def needs_guard(self) -> bool:
        return guard.is_needed(self.project.workspace, granted_mounts(self.project))

    @property
    def has_checkpoints(self) -> bool:
        return self.project.config.box.snapshots and not self.project.workspace.is_run

    @property
    def _needs_relay_sockets(self) -> bool:
        return bool(self._seal_variables) or self.project.ssh.keys == "agent"

    def _with_checkpoints(self, container: ContainerSpec) -> ContainerSpec:
        """The keeper's socket and its extension are with the relays' sockets. An export and a service have neither."""
        if not self.has_checkpoints:
            return container
        mounts = [*dict.fromkeys([*container.mounts, self._sockets])]
        return replace(container, mounts=mounts, env={**container.env, "PIBOX_CHECKPOINTS": CHECKPOINTS_EXTENSION})

    @property
    def _sockets(self) -> Mount:
        return relay.sockets_mount(self.project.workspace.name)._replace(read_only=True, no_copy=True)

    @property
    def _digest(self) -> str:
        """Leaves out git's settings, which `up` updates in the running box."""
        env = {name: value for name, value in self.container.env.items() if name not in self.git.variables}
        container = self._with_checkpoints(replace(self.container, env=env))
        return digest_of(
            container.digest(self.engine.info), self._ssh, self.mount_plan.fingerprint, self.access, self.needs_guard
        )

    def was_used_for(self, box: Box) -> bool:
        return (box.label("spec"), box.label("folder")) == (self._digest, self.project.workspace.folder_id)

    def describes(self, box: Box) -> bool:
        is_whole = not missing_mounts(box) if box.running else not guard.is_lost(box)
        if not (update := box.update):
            return self.was_used_for(box) and is_whole
        # A service in the box's image did not get the new programs.
        has_old_service = update.has_programs and not all(each.image for each in self.project.config.services.values())
        is_the_same = update.tag == self.image.tag and box.state != "stopped" and not has_old_service
        return is_the_same and is_whole and self._with_image_of(box).was_used_for(box)

    def _with_image_of(self, box: Box) -> "BoxSpec":
        return replace(self, image=BuiltImage(box.image_id, self.image.tag))

    def create(self, name: str) -> str:
        """Creates the container and its volumes without starting it, and returns its id."""
        project, workspace = self.project, self.project.workspace
        if ensure_volume(project):
            _point_to_earlier_place(workspace)
        private.create(self.mount_plan)
        if self._needs_relay_sockets or self.has_checkpoints:
            relay.create_volume(self.engine, workspace.name)
        guard_id = guard.ensure(project, self.mount_plan, granted_mounts(project)) if self.needs_guard else ""
        marks = {
            "guard-id": guard_id,
            "checkpoints": "on" if self.has_checkpoints else "",
            "docker": "on" if project.config.box.docker else "",
            "hidden": json.dumps(self.mount_plan.masked),
            "workspace": str(workspace.folder),
            "main": str(workspace.main_folder),
            "folder": workspace.folder_id,
            "box": workspace.box or "",
            "volume": project.volume,
            "tag": self.image.tag,
            "user": "{}:{}".format(*self.engine.ids),
            "ssh": self.sharing.ssh,
            "seal": self.sharing.seal,
            "access": json.dumps(self.access),
            "spec": self._digest,
        }
        prefixed = {f"{labels.PREFIX}.{key}": value for key, value in marks.items()}
        container = guard.joined(self._with_checkpoints(self.container), guard_id, guard_report.folder_of(workspace))
        return spec.create(self.engine, replace(container, name=name, labels=prefixed))


def ensure_volume(project: ApprovedProject) -> bool:
    """Returns whether the home volume had to be created."""
    return owned.create_volume(project.engine, labels.WORKSPACE, project.volume, str(project.workspace.main_folder))


def _point_to_earlier_place(workspace: Workspace) -> None:
    """With no terminal to ask on, a moved project would seem to have lost its data."""
    if not (workspace.remote or workspace.is_run) and (old := earlier_place(workspace)):
        command = advise("import", old.volume, "--map", f"{old.root}={workspace.folder}")
        log.info(
            "This box has a new, empty home. If you moved this project from %s, copy its data with: %s",
            old.root,
            command,
        )


def granted_mounts(project: ApprovedProject, *, read_only: bool = False) -> list[Mount]:
    """Returns the mounts in box.mounts, and those of `dev` packages."""
    return [
        Mount(
            "volume" if mount.is_volume else "bind",
            mount.source if mount.is_volume else _identify(project.machine, project.path_there(mount.source))[0],
            mount.target,
            read_only or mount.read_only,
        )
        for _, mount in project.mounts
    ]


def _identify(there: Machine, path: str | Path) -> tuple[str, str]:
    return there.watched_identity(str(path)) or (str(path), "")
