"""The tasks that check and measure: verify, doctor, usage, cost."""

from functools import reduce
from pathlib import Path

from pibox.command.selector import Needs, TargetSelector
from pibox.command.task import ANYWHERE, command, one_of, passed_on
from pibox.features.verify import verify as verifying
from pibox.features.verify.verify import early_probe
from pibox.project.workspace import Workspace
from pibox.system.console import Result, ask, outcome

ONLY_LOOKS = Needs(runs_pi=False, host_summary=True)


def verified(workspace: Workspace, *, connect: bool = False, verbose: bool = False, turn: bool = False) -> Result:
    with early_probe(workspace) as probe:
        from pibox.features.verify.output import verify_result  # slow to import, so pi starts first

        return verify_result(
            lambda: verifying.verify(workspace, ask, connect=connect, probe=probe, turn=turn), verbose=verbose
        )


@command(
    at=ANYWHERE,
    verbose="List every check, and every tool, command and skill.",
    junit="FILE: Also write the checks to this file, as JUnit XML.",
    turn="Also send two prompts through pi to a built-in model, in a throwaway copy of your set-up.",
    connect="Also ask remote MCP servers for their tools, and test the SSH login from the box to its host.",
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

    It also asks each local MCP server for its tools, and checks settings.json, the system and your own [[checks]]. It
    builds and repairs nothing, and calls no model.
    With --turn, it also finds hooks that throw or hang, and tools with an invalid schema.
    Use it when a tool seems to be missing, and in CI. To see only whether the box is running, use `status`.

    Examples:
        pibox verify
        pibox verify --turn
        pibox verify --junit report.xml
    """

    def step(workspace: Workspace) -> Result:
        if not container:
            return verified(workspace, connect=connect, verbose=verbose, turn=turn)
        from pibox.features.verify.on_engine import verify_container
        from pibox.features.verify.output import verify_result

        return verify_result(lambda: verify_container(workspace, container), verbose=verbose)

    for flag, value in {"native": where.native, "box": where.box, "connect": connect, "turn": turn}.items():
        one_of(container=container, **{flag: value})
    one_of(cluster=where.cluster, container=container)
    one_of(cluster=where.cluster, turn=turn)
    result = outcome(lambda: where.run(step, Needs(container=bool(container))))
    from pibox.features.verify.output import with_checks, write_junit

    result = result if "hosts" in (result.fields or {}) else with_checks(result)
    if junit:  # after a failure too, or an earlier run's green report would stay in the file
        write_junit(Path(junit), result.fields or {})
    return result


@command(at=ANYWHERE, needs=ONLY_LOOKS)
def doctor(workspace: Workspace) -> Result:
    """Find problems with Docker, the disk, certificates, API keys and SSH.

    The output has no secrets, so you can paste it into a bug report.
    Use `doctor` when the box will not build or start, or pi has no model. For a missing tool, use `verify`.

    Examples:
        pibox doctor
    """
    from pibox.features.verify.doctor import doctor_result, examine

    return doctor_result(examine(workspace))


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
    from pibox.features.verify.usage import (
        Tally,
        from_any_config,
        from_folders,
        from_target,
        guesses,
        moment,
        usage_result,
    )

    tally, start, roots = Tally(), moment(since), [*(root or ()), *passed_on()]

    def step(workspace: Workspace) -> Result:
        from_target(tally, start, workspace)
        return Result(fields={}, summary="Read.")

    if roots:
        from_folders(tally, start, roots)
    # Here --native and --host add up.
    places = [where._replace(hosts=()), where._replace(native=False)] if where.native and where.hosts else [where]
    only_folders = roots and not (where.native or where.hosts or where.box or where.cluster)
    read = [] if only_folders else [place.run(step, Needs(runs_pi=False)) for place in places]
    if only_folders:
        from_any_config(tally)
    elif all(each.error for each in read) and not roots and not where.is_several:
        return read[0]
    return reduce(Result.then, [*read, usage_result(tally, guesses(), start)])


@command(at=ANYWHERE)
def cost(workspace: Workspace) -> Result:
    """Show what each package adds to pi's start and to every request.

    pi runs two prompts against a built-in model, in a throwaway copy of your set-up. That needs no API key.

    Examples:
        pibox cost
    """
    from pibox.features.verify.cost import cost_result, measure

    return cost_result(measure(workspace, ask))
