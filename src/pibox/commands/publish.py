"""`build --push` and `build --platform`."""

from pibox.commands.mutex import box_mutex, pins_mutex
from pibox.core.errors import BadInput
from pibox.image import publishing
from pibox.image.node import conda_platform
from pibox.image.publishing import Published
from pibox.image.resolver import pin
from pibox.project.approved import ApprovedProject
from pibox.project.lock.pinning import LockOptions
from pibox.project.trust import Ask, approved_project, withholding
from pibox.project.workspace import Workspace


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
    if keys := withholding.overridden_paths(ours) + withholding.overridden_code(ours):
        message = f"You have not approved {keys[0]} as it is in pibox.toml, because your local config overrides it."
        raise BadInput("not-approved", message, "Remove the override, so that you can approve what will be pushed.")
    return withholding.for_the_team(ours).building
