"""A project whose config the user has approved."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pibox.core.errors import StepFailed
from pibox.core.paths import state_folder
from pibox.project.config.project import Project
from pibox.project.config.schema import Config
from pibox.project.workspace import Workspace
from pibox.system.engine import Engine
from pibox.system.machine import Machine

LOGIN_IMAGE_KEYS = ("base", "network", "ca_certificates")


@dataclass(frozen=True)
class ApprovedProject(Project):
    """Code that opens a file which the config names, or starts a container, takes this and not a plain `Project`.

    Only `pibox.project.trust` creates one, and a test fails if anything else does.
    """

    unapproved: tuple[str, ...] = ()  # the keys whose changes are left out of `config`, for a command that only looks
    # The packages that may be fetched with the user's git and npm logins. With None, all may.
    with_logins: frozenset[str] | None = frozenset()
    helper_base: str = ""  # a base of the project's that is approved for pibox's own helper containers
    run_budget: float | None = None  # a run's --max-cost
    gets_own_logins: bool = True  # those of `pibox login`. Only a box that pibox itself starts has a gateway

    @property
    def machine(self) -> Machine:
        return self.workspace.machine

    @property
    def engine(self) -> Engine:
        return self.workspace.engine

    def host_path(self, text: str) -> Path:
        """Also refuses a path that no longer leads where it did at the approval, which may have been minutes ago."""
        path = super().host_path(text)
        if Path(os.path.realpath(path)) != self.real_path(path):
            message = f"While pibox was working, a link made {path} lead to {os.path.realpath(path)}."
            raise StepFailed(
                "source-changed", message, "pibox did not follow it. Look at that link, and run this again."
            )
        return path

    def has_logins_for(self, package: str) -> bool:
        return self.with_logins is None or package in self.with_logins

    def for_run(self, workspace: Workspace, mounts: list[str]) -> Self:
        """The project in a run's box, which has a home of its own and publishes no port."""
        box = self.config.box.model_copy(update={"volume": f"{workspace.name}-home", "ports": [], "mounts": mounts})
        return replace(self, workspace=workspace, config=self.config.model_copy(update={"box": box}))

    def on_volume(self, volume: str) -> Self:
        """The project with another home volume."""
        box = self.config.box.model_copy(update={"volume": volume})
        return replace(self, config=self.config.model_copy(update={"box": box}))

    def with_run_budget(self, dollars: float | None) -> Self:
        return replace(self, run_budget=dollars)

    def for_logins(self, pi_version: str) -> Self:
        """The project of the pi that holds the logins. It has nothing that a workspace could have written."""
        personal = self.content_of("personal")
        image = {key: value for key, value in personal.get("image", {}).items() if key in LOGIN_IMAGE_KEYS}
        pi = personal.get("pi", {}) | {"version": pi_version, "accelerate": False}
        config = Config.model_validate(content := {"pi": pi, "image": image})
        personal_layers = tuple(replace(each, content=content) for each in self.layers if each.name == "personal")
        return replace(
            self,
            workspace=Workspace(state_folder() / "logins", None, self.workspace.remote),
            layers=personal_layers,
            config=config,
            readings={},
            with_logins=None,
            gets_own_logins=False,
        )

    @property
    def building(self) -> Self:
        """The project without image.from, for a command that has to build."""
        image = self.config.image.model_copy(update={"from_": ""})
        return replace(self, config=self.config.model_copy(update={"image": image}))
