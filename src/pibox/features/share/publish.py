"""`build --push` and `build --platform`."""

from pibox.command.mutex import box_mutex, pins_mutex
from pibox.core.errors import BadInput
from pibox.image import publishing
from pibox.image.node import conda_platform
from pibox.image.publishing import Published
from pibox.image.resolver import pin
from pibox.project.approved import ApprovedProject
from pibox.project.pinning import LockOptions
from pibox.project.trust import Ask, approved_config, approved_project
from pibox.project.workspace import Workspace
from pibox.system.console import Result
from pibox.targets.protocol import Build


def publish(workspace: Workspace, ask: Ask, reference: str | None, platform: str | None, *, locked: bool) -> Published:
    publishing.require_valid(reference, platform)
    with box_mutex(workspace):
        with pins_mutex(workspace):
            ours = approved_project(workspace, ask).building
            team = _team_of(ours)
            foreign = publishing.foreign_platform(team, platform)
            tools_for = conda_platform(workspace.engine, foreign) if foreign and team.config.tools else None
            pin(ours, LockOptions(locked, whole=True, platform=tools_for)).save()
        return publishing.publish(team, ours, reference, foreign)


def _team_of(ours: ApprovedProject) -> ApprovedProject:
    """Returns the project without the user's own layers. It refuses what only an override has kept from approval."""
    if not ours.workspace.config_file:
        raise BadInput("config-missing", "There is no pibox.toml to build from.", "Run: pibox init")
    if keys := approved_config.overridden_paths(ours) + approved_config.overridden_code(ours):
        message = f"You have not approved {keys[0]} as it is in pibox.toml, because your local config overrides it."
        raise BadInput("not-approved", message, "Remove the override, so that you can approve what will be pushed.")
    return approved_config.for_the_team(ours).building


def image_result(image: Build) -> Result:
    text = f"Built {image.tag}." if image.verify_report else f"{image.tag} is up to date."
    return Result(text, {"image": {"id": image.id, "tag": image.tag}, "built": image.verify_report is not None})
