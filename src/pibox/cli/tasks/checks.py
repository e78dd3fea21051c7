"""Looking at things: verify, doctor, status, logs, usage, cost."""

from functools import reduce
from pathlib import Path

from pibox.cli.render.console import Result, ask, outcome, printable, show_line
from pibox.cli.render.status import status_result
from pibox.cli.selector import CONTAINER, Needs, TargetSelector
from pibox.cli.tasks.running import ANYWHERE, ON_HOSTS, command, one_of, passed_on
from pibox.commands import verify as verifying
from pibox.core.errors import BadInput
from pibox.project.workspace import Workspace

ONLY_LOOKS = Needs(runs_pi=False, host_summary=True)


def verified(workspace: Workspace, *, connect: bool = False, verbose: bool = False, turn: bool = False) -> Result:
    with verifying.early_probe(workspace) as probe:
        from pibox.cli.render.verify import verify_result  # slow to import, so pi starts first

        return verify_result(
            lambda: verifying.verify(workspace, ask, connect=connect, probe=probe, turn=turn), verbose=verbose
        )


@command(
    at=ANYWHERE,
    verbose="List every check, and every tool, command and skill.",
    junit="FILE: Also write the checks to this file, as JUnit XML.",
    turn="Also send two prompts through pi to a built-in model, in a throwaway copy of your set-up.",
    connect="Also test the SSH login from the box to its host.",
    container="NAME: Check this container, which another tool such as Compose has started.",
)
def verify(
    where: TargetSelector,
    junit: str | None = None,
    connect: bool = False,
    container: str | None = None,
    verbose: bool = False,
    turn: bool = False,
) -> Result:
    """Start pi in the box, and check that every package loads.

    It also checks settings.json, the system and your own [[checks]]. It builds and repairs nothing, and calls no model.
    With --turn, it also finds hooks that throw or hang, and tools with an invalid schema.

    Examples:
        pibox verify
        pibox verify --turn
        pibox verify --junit report.xml
    """

    def step(workspace: Workspace) -> Result:
        if not container:
            return verified(workspace, connect=connect, verbose=verbose, turn=turn)
        from pibox.cli.render.verify import verify_result

        return verify_result(lambda: verifying.verify_container(workspace, container), verbose=verbose)

    for flag, value in {"native": where.native, "box": where.box, "connect": connect, "turn": turn}.items():
        one_of(container=container, **{flag: value})
    one_of(cluster=where.cluster, container=container)
    one_of(cluster=where.cluster, turn=turn)
    result = outcome(lambda: where.run(step, Needs(container=bool(container))))
    from pibox.cli.render.verify import with_checks, write_junit

    result = result if "hosts" in (result.fields or {}) else with_checks(result)
    if junit:  # after a failure too, or an earlier run's green report would stay in the file
        write_junit(Path(junit), result.fields or {})
    return result


@command(at=ANYWHERE, needs=ONLY_LOOKS)
def doctor(workspace: Workspace) -> Result:
    """Find problems with Docker, the disk, certificates, API keys and SSH.

    The output has no secrets, so you can paste it into a bug report.

    Examples:
        pibox doctor
    """
    from pibox.cli.render.doctor import doctor_result
    from pibox.commands.doctor.examination import examine

    return doctor_result(examine(workspace))


@command(at=ANYWHERE, needs=ONLY_LOOKS)
def status(workspace: Workspace) -> Result:
    """Show whether the box is running and up to date.

    Examples:
        pibox status
        pibox status --host all
    """
    from pibox.commands.status import status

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
        from pibox.cli.render.network import network_result
        from pibox.commands import logs

        if run is not None:
            from pibox.commands.runs.run import runs_of

            runs = runs_of(workspace)
            runs.read_log(runs.records.require(run), show_line, follow=follow)
            return Result()
        if network:
            return network_result(logs.requests(workspace))
        if follow:
            return Result(status=logs.follow(workspace, show_line, service))
        return Result(printable(logs.text(workspace, service)))

    one_of(follow=follow, network=network)
    one_of(cluster=where.cluster, network=network)
    one_of(service=service, network=network, run=run)
    one_of(run=run, box=where.box)
    if json and not network:
        raise BadInput("usage", "logs takes --json only with --network.")
    if follow and where.is_several:
        raise BadInput("usage", "--follow works on one host at a time.")
    return where.run(step, CONTAINER)


@command(
    at=ANYWHERE,
    bare="root",
    trailing="[-- PATH...]",
    root="FOLDER: Read the transcripts in this folder, not the box's. Can be repeated.",
    since="TIME: Count only from this date, or for this long back: 2026-03-01, 90m, 12h or 7d.",
)
def usage(where: TargetSelector, root: list[str] | None = None, since: str | None = None) -> Result:
    """Count how often each tool was called, and how often it failed.

    The counts come from pi's transcripts.

    Examples:
        pibox usage --since 7d
        pibox usage ~/.pi
    """
    from pibox.cli.render.usage import usage_result
    from pibox.commands.usage import gathering
    from pibox.commands.usage.tally import Tally

    tally, start, roots = Tally(), gathering.moment(since), [*(root or ()), *passed_on()]

    def step(workspace: Workspace) -> Result:
        gathering.from_target(tally, start, workspace)
        return Result(fields={}, summary="Read.")

    if roots:
        gathering.from_folders(tally, start, roots)
    # Here --native and --host add up.
    places = [where._replace(hosts=()), where._replace(native=False)] if where.native and where.hosts else [where]
    only_folders = roots and not (where.native or where.hosts or where.box or where.cluster)
    read = [] if only_folders else [place.run(step, Needs(runs_pi=False)) for place in places]
    if only_folders:
        gathering.from_any_config(tally)
    elif all(each.error for each in read) and not roots and not where.is_several:
        return read[0]
    return reduce(Result.then, [*read, usage_result(tally, gathering.guesses(), start)])


@command(at=ANYWHERE)
def cost(workspace: Workspace) -> Result:
    """Show what each package adds to pi's start and to every request.

    pi runs two prompts against a built-in model, in a throwaway copy of your set-up. That needs no API key.

    Examples:
        pibox cost
    """
    from pibox.cli.render.cost import cost_result
    from pibox.commands.cost import measure

    return cost_result(measure(workspace, ask))
