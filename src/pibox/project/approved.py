"""A project whose config the user has approved."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from pibox.core.errors import StepFailed
from pibox.project.config.project import Project
from pibox.project.workspace import Workspace


@dataclass(frozen=True)
class ApprovedProject(Project):
    """Code that opens a file which the config names, or starts a container, takes this and not a plain `Project`.

    Only `pibox.project.trust` creates one, and a test fails if anything else does.
    """

    unapproved: tuple[str, ...] = ()  # the keys whose changes are left out of `config`, for a command that only looks

    def host_path(self, text: str) -> Path:
        """Also refuses a path that no longer leads where it did at the approval, which may have been minutes ago."""
        path = super().host_path(text)
        if Path(os.path.realpath(path)) != self.real_path(path):
            message = f"While pibox was working, a link made {path} lead to {os.path.realpath(path)}."
            raise StepFailed(
                "source-changed", message, "pibox did not follow it. Look at that link, and run this again."
            )
        return path

    def for_run(self, workspace: Workspace, mounts: list[str]) -> Self:
        """The project in a run's box, which has a home of its own and publishes no port."""
        box = self.config.box.model_copy(update={"volume": f"{workspace.name}-home", "ports": [], "mounts": mounts})
        return replace(self, workspace=workspace, config=self.config.model_copy(update={"box": box}))

    @property
    def building(self) -> Self:
        """The project without image.from, for a command that has to build."""
        image = self.config.image.model_copy(update={"from_": ""})
        return replace(self, config=self.config.model_copy(update={"image": image}))
