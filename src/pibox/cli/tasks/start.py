"""Getting started: init, setup, trust."""

from pathlib import Path

from pibox.cli.everyday import UP_NEEDS, brought_up
from pibox.cli.render.console import Result
from pibox.cli.selector import TargetSelector
from pibox.cli.tasks.box import planned
from pibox.cli.tasks.checks import verified
from pibox.cli.tasks.running import ANYWHERE, command
from pibox.project.workspace import Workspace, checked, placeholder_workspace


@command(
    preset="NAME: Start with this group of packages. `pibox catalog` lists them. Can be repeated.",
    from_="FOLDER: Copy the packages and settings of the pi in this folder, such as ~/.pi.",
)
def init(preset: list[str] | None = None, from_: str | None = None, personal: bool = False) -> Result:
    """Write a pibox.toml in this folder.

    Examples:
        pibox init
        pibox init --from ~/.pi
    """
    from pibox.cli.render.config import edit_result
    from pibox.commands.authoring import initializing

    workspace = placeholder_workspace() if personal else checked(Workspace(Path.cwd(), None))
    done = initializing.init(workspace, "personal" if personal else "project", preset or [], from_)
    following = "pibox setup" if done.packages else "pibox add NAME, or pibox setup for pi with no packages"
    return edit_result(done, "package", following + (", in any project" if personal else ""))


def set_up(where: TargetSelector, *, locked: bool) -> Result:
    return where.run(lambda workspace: brought_up(workspace, locked=locked).then(verified(workspace)), UP_NEEDS)


@command(at=(*ANYWHERE, "sudo"))
def setup(where: TargetSelector, locked: bool = False, dry_run: bool = False) -> Result:
    """Build and start the box, and check that pi's tools load.

    This is `up` followed by `verify`. It is safe to run again at any time.

    Examples:
        pibox setup
        pibox setup --host nas
    """
    return planned(where, locked=locked) if dry_run else set_up(where, locked=locked)


@command()
def trust(workspace: Workspace) -> Result:
    """Approve the access that pibox.toml asks for.

    The agent can edit pibox.toml. So any key that reaches outside the box, such as a mount or a passed variable, takes
    effect only after you have approved it. This also approves running the config with no container.

    Examples:
        pibox trust
    """
    from pibox.cli.render.config import approval_result
    from pibox.commands.trust import approve_workspace

    return approval_result(approve_workspace(workspace))
