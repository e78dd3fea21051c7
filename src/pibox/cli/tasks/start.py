"""Getting started: init, setup, trust."""

from pathlib import Path

from pibox.cli.everyday import UP_NEEDS, brought_up
from pibox.cli.render.console import Result, ask
from pibox.cli.selector import TargetSelector
from pibox.cli.tasks.box import planned
from pibox.cli.tasks.checks import verified
from pibox.cli.tasks.running import ANYWHERE, command
from pibox.core.advice import Advice, Selection, advise
from pibox.core.errors import BadInput
from pibox.project.workspace import Workspace, checked, placeholder_workspace


@command(
    preset="NAME: Start with this group of packages. `pibox catalog` lists them. Can be repeated.",
    from_="FOLDER: Copy the packages and settings of the pi in this folder, such as ~/.pi.",
    empty="Do not read the project's files.",
)
def init(
    preset: list[str] | None = None, from_: str | None = None, personal: bool = False, empty: bool = False
) -> Result:
    """Write a pibox.toml in this folder.

    pibox reads the project's devcontainer.json, version files and lock files, and writes the tools, private folders,
    commands and ports that follow from them. It runs nothing that it finds.

    Examples:
        pibox init
        pibox init --from ~/.pi
    """
    from pibox.cli.render.init import init_result
    from pibox.commands.authoring import initializing

    workspace = placeholder_workspace() if personal else checked(Workspace(Path.cwd(), None))
    done = initializing.init(workspace, "personal" if personal else "project", preset or [], from_, empty=empty)
    return init_result(done, personal=personal)


def set_up(where: TargetSelector, *, locked: bool) -> Result:
    def step(workspace: Workspace) -> Result:
        from pibox.commands.default_key import warn_of_other_provider
        from pibox.project import trust

        result = brought_up(workspace, locked=locked).then(verified(workspace))
        warn_of_other_provider(trust.as_approved(workspace))
        return result

    return where.run(step, UP_NEEDS)


@command(
    at=(*ANYWHERE, "sudo"),
    from_="SOURCE: First move in from the pi in this folder, such as ~/.pi, or on this Docker volume.",
    map="OLD=NEW: With --from: the project that was at the path OLD is now at NEW. Can be repeated.",
    without="NAME: With --from: leave this package or extension behind. Can be repeated.",
    pass_env="NAME: With --from: pass this variable to all your boxes, without a question. Can be repeated.",
)
def setup(
    where: TargetSelector,
    locked: bool = False,
    dry_run: bool = False,
    from_: str | None = None,
    map: list[str] | None = None,
    without: list[str] | None = None,
    pass_env: list[str] | None = None,
) -> Result:
    """Build and start the box, and check that pi's tools load.

    This is `up` followed by `verify`. It is safe to run again at any time.

    With --from, it first adds the packages, settings and files of your old pi to your personal config, and imports its
    transcripts. It ends by comparing the tools of the two. The source is only read.

    Examples:
        pibox setup
        pibox setup --from ~/.pi
        pibox setup --host nas
    """
    if from_ is None:
        for flag, given in {"map": map, "without": without, "pass-env": pass_env}.items():
            if given:
                raise BadInput("usage", f"--{flag} is for moving in, so it needs --from.", "Add --from ~/.pi.")
        return planned(where, locked=locked) if dry_run else set_up(where, locked=locked)
    _require_local_box(where)
    from pibox.cli.render.moving import move_result, planned_move_result
    from pibox.commands.moving import moving_in

    request = moving_in.Request(from_, map or [], without or [], pass_env or [], locked)

    def step(workspace: Workspace) -> Result:
        if dry_run:
            return planned_move_result(moving_in.plan(workspace, ask, request), str(workspace.folder))
        return move_result(moving_in.move_in(workspace, ask, request))

    return where.run(step)


def _require_local_box(where: TargetSelector) -> None:
    if where.native:
        message = "--from moves pi into a box, and a native install goes on using your own ~/.pi."
        hint = "To pin its packages, run `pibox init --personal --from ~/.pi`, and then `pibox setup --native`."
        raise BadInput("usage", message, hint)
    if where.cluster is not None:
        restore = Advice("restore", ("FILE",), Selection(cluster=where.cluster))
        hint = f"Move in without --cluster. Then run `{advise('backup')}`, and `{restore}`."
        raise BadInput(
            "usage", "--from moves pi into a box on this machine, so it cannot be used with --cluster.", hint
        )
    if where.hosts:
        message = "--from writes your personal config on this machine, so it cannot be used with --host."
        hint = "Move in without --host first. Then run `pibox import SOURCE --host NAME` and `pibox setup --host NAME`."
        raise BadInput("usage", message, hint)


@command()
def trust(workspace: Workspace) -> Result:
    """Approve the access that pibox.toml asks for.

    The agent can edit pibox.toml. So any key that reaches outside the box, such as a mount or a passed variable, takes
    effect only after you have approved it. This also approves running the config with no container. It then offers to
    bring back each git setting that pibox has set aside.

    Examples:
        pibox trust
    """
    from pibox.cli.render.config import approval_result, bring_back_question
    from pibox.commands.trust import approve_workspace

    return approval_result(approve_workspace(workspace, lambda found: ask(bring_back_question(found))))
