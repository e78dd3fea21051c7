"""Getting started: init, setup, trust, config."""

from pathlib import Path

from pibox.command.selector import TargetSelector
from pibox.command.task import ANYWHERE, command
from pibox.command.up import UP_NEEDS, planned, status_result
from pibox.core.advice import Advice, Selection, advise
from pibox.core.errors import BadInput
from pibox.features.projects.starting import started
from pibox.features.verify.tasks import verified
from pibox.project.workspace import Workspace, checked, placeholder_workspace
from pibox.system.console import Result, ask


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
    from pibox.features.projects import init as initializing
    from pibox.features.projects.init import init_result

    workspace = placeholder_workspace() if personal else checked(Workspace(Path.cwd(), None))
    done = initializing.init(workspace, "personal" if personal else "project", preset or [], from_, empty=empty)
    return init_result(done, personal=personal)


def set_up(where: TargetSelector, *, locked: bool) -> Result:
    def step(workspace: Workspace) -> Result:
        from pibox.features.credentials.keys import warn_of_keys
        from pibox.project.trust import as_approved

        instance = started(workspace, locked=locked)[0]
        result = status_result(instance.converged(), applied=True).then(verified(workspace))
        warn_of_keys(instance.project or as_approved(workspace))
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

    This is `up` followed by `verify`. Use it after you have changed pibox.toml, to see that everything still loads. It
    is safe to run again at any time.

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
    from pibox.features.projects import moving_in
    from pibox.features.projects.moving_in import move_result, planned_move_result

    request = moving_in.MoveRequest(from_, map or [], without or [], pass_env or [], locked)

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
    from pibox.features.projects.approval import approval_result, approve_workspace, bring_back_question

    return approval_result(approve_workspace(workspace, lambda found: ask(bring_back_question(found))))


@command()
def config(workspace: Workspace) -> Result:
    """Show the merged config, and which file each value comes from.

    Examples:
        pibox config
    """
    from pibox.features.projects.approval import config_result
    from pibox.project.trust import as_written

    return config_result(as_written(workspace))
