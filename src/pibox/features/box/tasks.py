"""The tasks that start, enter, inspect and remove a box."""

from pibox.command.selector import CONTAINER, Needs, TargetSelector
from pibox.command.task import ANYWHERE, ON_HOSTS, command, debugging, one_of, passed_on
from pibox.command.up import UP_NEEDS, brought_up, planned, status_result
from pibox.core.advice import advise
from pibox.core.errors import BadInput, Interrupted, NotRunning
from pibox.features.box import entering
from pibox.features.data.moved import with_its_data
from pibox.features.verify.tasks import ONLY_LOOKS, verified
from pibox.project.workspace import Workspace
from pibox.system.console import Result, ask, outcome, printable, show_line

ENGINE_ONLY = Needs(container=True, project=False)


@command(at=ANYWHERE, worktree="BRANCH: Start a named box in a git worktree of this branch. --box sets its name.")
def up(where: TargetSelector, locked: bool = False, dry_run: bool = False, worktree: str | None = None) -> Result:
    """Start the box, or bring it up to date.

    `pi`, `shell` and `exec` do this by themselves, so use it when you want the box running without entering it. pibox
    first locks and builds, if it has to. A box that is out of date is replaced if it is idle. If anything is running in
    it, it is kept and you get a warning. The home volume is always kept.

    Examples:
        pibox up
        pibox up --worktree fix-login
    """
    one_of(worktree=worktree, cluster=where.cluster)
    if one_of(worktree=worktree, dry_run=dry_run) == "dry-run":
        return planned(where, locked=locked)
    if not worktree:
        return where.run(lambda workspace: entering.up_result(workspace, locked=locked), UP_NEEDS)
    from pibox.features.box.on_engine.worktree import box_for, with_worktree

    named = where._replace(box=where.box or box_for(worktree))

    def step(workspace: Workspace) -> Result:
        return entering.up_result(with_worktree(with_its_data(workspace), ask, worktree), locked=locked)

    return named.run(step, UP_NEEDS)


@command(
    at=ON_HOSTS,
    needs=Needs(container=True, folder=True),
    fresh_home="Also back up the home volume and empty it, then verify. The data of services is kept.",
)
def recreate(workspace: Workspace, locked: bool = False, fresh_home: bool = False) -> Result:
    """Replace the box's container, even while it is in use.

    Use it when `up` has kept a busy box, or to discard what was changed in the box outside your home and the workspace.
    Whatever runs in the box is ended. The home volume is kept.

    Examples:
        pibox recreate
    """
    one_of(fresh_home=fresh_home, cluster=workspace.cluster)
    workspace = with_its_data(workspace)
    if not fresh_home:
        return brought_up(workspace, locked=locked, force=True)
    from pibox.features.data.on_engine.volumes import with_fresh_home
    from pibox.features.data.output import restore_advice

    with with_fresh_home(workspace, ask, locked=locked) as (status, backup):
        checked = status_result(status, applied=True).then(verified(workspace))
    return checked.then(restore_advice(backup))._replace(summary="")


@command(
    at=ON_HOSTS,
    needs=CONTAINER,
    volume="Also back up and delete the home volume and the services' data, and delete what --private does.",
    private="Also delete this box's folders in box.private and the data of box.docker, but keep the home volume.",
    snapshots="Also delete all checkpoints of this workspace, so that nothing can be undone any more.",
)
def down(workspace: Workspace, volume: bool = False, private: bool = False, snapshots: bool = False) -> Result:
    """Stop and remove the box's container, and its services.

    The home volume is kept, so `pibox up` brings the box back with your transcripts and settings.

    Examples:
        pibox down
        pibox down --box review
    """
    from pibox.features.box import removal
    from pibox.features.box.removal import (
        down_result,
        down_with_volumes_result,
        with_deleted_snapshots,
        with_kept_runs,
        with_kept_snapshots,
    )

    one_of(private=private, cluster=workspace.cluster)
    one_of(snapshots=snapshots, cluster=workspace.cluster)
    removal.require_one_box(workspace)
    if volume:
        runs = removal.runs_with_volumes(workspace)  # first, so that a failure here cannot hide where the backup is
        result = with_kept_runs(down_with_volumes_result(workspace, removal.down_with_volumes(workspace, ask)), runs)
    else:
        result = down_result(workspace, removal.down(workspace, with_private=private))
    if snapshots:
        return with_deleted_snapshots(result, removal.delete_snapshots(workspace))
    return with_kept_snapshots(result) if volume and removal.has_snapshots(workspace) else result


@command("list", at=("host", "jobs"), needs=ENGINE_ONLY)
def list_(workspace: Workspace) -> Result:
    """List the boxes and home volumes of all your projects.

    It also lists everything else that pibox has created on the engine.

    Examples:
        pibox list
    """
    from pibox.features.box.on_engine.inventory import everything, listing_result

    return listing_result(*everything(workspace.engine))


@command(at=("host", "jobs"), needs=ENGINE_ONLY)
def prune(workspace: Workspace, dry_run: bool = False) -> Result:
    """Delete the pibox images that no container uses.

    No other image is touched, and no container or volume.

    Examples:
        pibox prune --dry-run
    """
    from pibox.features.box.on_engine.inventory import prune

    tags = prune(workspace, dry_run=dry_run)
    text = "\n".join(f"{'To remove:' if dry_run else 'Removed'} {tag}" for tag in tags)
    return Result(text or "There are no unused pibox images.", {"images": tags, "dry_run": dry_run})


@command(
    at=ANYWHERE,
    all_="Remove every project's box, and also your logins, pibox's images and its cache.",
    yes="Do not ask first.",
)
def uninstall(where: TargetSelector, dry_run: bool = False, all_: bool = False, yes: bool = False) -> Result:
    """Remove this project's boxes, and all that pibox holds for them.

    It lists what it will delete, asks, and backs up the home volume and the data of services. Your project's own files
    are kept. With --host or --native, it only undoes `setup` there, and keeps the home volume or your ~/.pi.

    Examples:
        pibox uninstall
        pibox uninstall --all --dry-run
        pibox uninstall --host nas
    """
    from pibox.features.box import removal

    one_of(all=all_, native=where.native)
    one_of(all=all_, host=where.hosts)
    if where.native or where.hosts:
        return where.run(
            lambda workspace: removal.removal_result(removal.uninstall(workspace, dry_run=dry_run), dry_run=dry_run),
            Needs(runs_pi=False),
        )
    if where.box is not None:
        hint = f"To remove only that box, run: {advise('down', '--private').for_box(where.box)}"
        raise BadInput("usage", "uninstall removes all of a project's boxes here, so it takes no --box.", hint)
    from pibox.features.box.on_engine.uninstall import uninstall

    confirm = (lambda _: True) if yes else ask
    return where.run(
        lambda workspace: uninstall(workspace, confirm, everything=all_, dry_run=dry_run), Needs(project=not all_)
    )


def _enter(name: str, where: TargetSelector, **switches: bool) -> Result:
    flags: dict[str, list[str]] = {"--jobs": [str(where.jobs)], "--host": list(where.hosts)}
    flags |= {f"--{flag}": [] for flag, is_set in {**switches, "native": where.native}.items() if is_set}
    flags |= {
        flag: [name] for flag, name in {"--box": where.box, "--cluster": where.cluster}.items() if name is not None
    }
    return Result(status=entering.run(name, entering.Arguments(flags, passed_on()), debug=debugging()))


@command(
    at=("native", "host", "box"),
    has_json=False,
    trailing="[ARGUMENT...]",
    detach="Start a pi that keeps running when this terminal closes.",
    attach="Return to the pi that --detach started.",
)
def pi(where: TargetSelector, locked: bool = False, detach: bool = False, attach: bool = False) -> Result:
    """Run pi in the box.

    The box is started first, if it has to be. Any other arguments go to pi, and so does --help.

    Examples:
        pibox pi
        pibox pi --detach
        pibox pi -- --continue
    """
    return _enter("pi", where, locked=locked, detach=detach, attach=attach)


@command(at=("native", "host", "box"), has_json=False, trailing="[ARGUMENT...]")
def shell(where: TargetSelector, locked: bool = False) -> Result:
    """Open a shell in the box.

    Any other arguments go to bash.

    Examples:
        pibox shell
    """
    return _enter("shell", where, locked=locked)


@command("exec", at=ANYWHERE, has_json=False, trailing="-- COMMAND...")
def exec_(where: TargetSelector, locked: bool = False) -> Result:
    """Run a command in the box.

    pibox exits with the command's status, or with 125 if it could not start the command.

    Examples:
        pibox exec -- npm test
        pibox exec --host all -- git pull
    """
    return _enter("exec", where, locked=locked)


@command(
    at=("host", "box"),
    has_json=False,
    port="PORT: A port, or LOCAL:BOX for two different ones. Join several with commas.",
)
def forward(where: TargetSelector, port: str) -> Result:
    """Forward a local port to the box, until Ctrl-C.

    For a port that you always need, use box.ports in pibox.toml.

    Examples:
        pibox forward 3000
        pibox forward 8080:80,5432 --host nas
    """
    from pibox.features.desktop.forward import forward
    from pibox.project.config.entries import parse_ports

    try:
        pairs = list(map(parse_ports, port.split(",")))
    except ValueError as error:
        raise BadInput("usage", f"The port {error}.") from None
    if where.is_several:
        raise BadInput("usage", "forward works on one host at a time.")
    needs = Needs(folder=True, runs_pi=False)
    result = outcome(lambda: where.run(lambda workspace: forward(workspace, ask, pairs), needs))
    return Result(status=Interrupted.status) if isinstance(result.error, Interrupted) else result


@command(at=("host", "box"), bare="path", path="PATH: What to copy, and then optionally where to. Can be repeated.")
def cp(where: TargetSelector, path: list[str] | None = None) -> Result:
    """Copy files and folders into the box, or out of it.

    A path in the box begins with box:. Without a destination, files go to ~/inbox in the box, or come to the current
    folder. A folder needs no -r. Nothing that exists is replaced.

    Examples:
        pibox cp ~/Desktop/shot.png
        pibox cp data box:/tmp
        pibox cp box:/tmp/report.pdf ~/Downloads
    """
    from pibox.features.desktop import copying
    from pibox.features.projects.starting import started

    request = copying.request_for(path or [])
    if where.is_several:
        raise BadInput("usage", "cp works on one host at a time.")

    def step(workspace: Workspace) -> Result:
        try:
            return copied(workspace)  # as the box is, since replacing one that is out of date would empty its /tmp
        except NotRunning as error:
            copying.require_startable(workspace, request, error)
        started(workspace, locked=False)
        return copied(workspace)

    def copied(workspace: Workspace) -> Result:
        pairs = copying.copy(workspace, request)
        text = printable("\n".join(f"Copied {source} to {copy}" for source, copy in pairs))
        return Result(text, {"copied": [{"from": source, "to": copy} for source, copy in pairs]})

    return where.run(step, Needs(container=True, folder=True, runs_pi=False))


@command(at=ANYWHERE, needs=ONLY_LOOKS)
def status(workspace: Workspace) -> Result:
    """Show whether the box is running and up to date.

    It does not start pi. If a tool is missing in pi, use `verify`. If the box will not start, use `doctor`.

    Examples:
        pibox status
        pibox status --host all
    """
    from pibox.features.box.status import status

    return status_result(status(workspace), applied=False)


@command(
    at=ON_HOSTS,
    follow="Keep printing new lines.",
    network="List the hosts that a sealed box has tried to reach, and which were denied.",
    service="NAME: Show the log of this service.",
    run="NAME: Show what the agent of this run has done.",
)
def logs(
    where: TargetSelector,
    follow: bool = False,
    network: bool = False,
    json: bool = False,
    service: str | None = None,
    run: str | None = None,
) -> Result:
    """Show what the box printed when it started, and the last lines of its services.

    Examples:
        pibox logs
        pibox logs --service db --follow
        pibox logs --network
        pibox logs --run fix-the-failing-tests
    """

    def step(workspace: Workspace) -> Result:
        from pibox.features.box import logs as reading
        from pibox.features.box.logs import text
        from pibox.features.credentials.on_engine import allow
        from pibox.features.credentials.on_engine.allow import network_result

        if run is not None:
            from pibox.features.runs.commands import runs_of

            runs = runs_of(workspace)
            runs.read_log(runs.records.require(run), show_line, follow=follow)
            return Result()
        if network:
            return network_result(allow.requests(workspace))
        if follow:
            return Result(status=reading.follow(workspace, show_line, service))
        return Result(printable(text(workspace, service)))

    one_of(follow=follow, network=network)
    one_of(cluster=where.cluster, network=network)
    one_of(service=service, network=network, run=run)
    one_of(run=run, box=where.box)
    if json and not network:
        raise BadInput("usage", "logs takes --json only with --network.")
    if follow and where.is_several:
        raise BadInput("usage", "--follow works on one host at a time.")
    return where.run(step, CONTAINER)
