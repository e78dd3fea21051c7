"""Proof: verify, usage, doctor."""

from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path

from invoke.context import Context

from pibox.output.console import Result, ask, outcome
from pibox.tasks.running import ANYWHERE, command, debugging, one_of, passed_on, run
from pibox.where import Where
from pibox.work import Work
from pibox.workspace import Workspace


def verified(workspace: Workspace, connect: bool = False, container: str | None = None) -> Result:
    from pibox.box.verification import verify_box, verify_container
    from pibox.output.proof import proved

    return proved(
        lambda: verify_container(workspace, container) if container else verify_box(workspace, connect=connect)
    )


def verified_natively(workspace: Workspace, connect: bool = False) -> Result:
    from pibox.native.state import verify_install
    from pibox.output.proof import proved

    return proved(lambda: verify_install(workspace, ask, connect=connect))


@command(
    at=ANYWHERE,
    junit="Also write the checks to this file, as JUnit XML.",
    connect="Also log in to the host over SSH.",
    container="Check this container, which another tool started, in place of the box.",
)
def verify(
    c: Context,
    junit: str | None = None,
    connect: bool = False,
    container: str | None = None,
    json: bool = False,
    *,
    where: Where,
) -> None:
    """Ask the box's pi what it loaded, and check settings.json and the system."""

    def work() -> Result:
        from pibox.output.proof import with_checks, write_junit

        for flag, value in {"native": where.native, "box": where.box, "connect": connect}.items():
            one_of(container=container, **{flag: value})
        steps = Work(lambda at: verified(at, connect, container), lambda at: verified_natively(at, connect))
        result = outcome(lambda: where.do(steps), debug=debugging())
        result = result if "hosts" in (result.fields or {}) else with_checks(result)
        if junit:  # also after a failure: an earlier run's green report must not stay in the file
            write_junit(Path(junit), result.fields or {})
        return result

    run(work, json)


@command(
    at=ANYWHERE,
    root="A folder of transcripts, read in place of the box's. Can be repeated, and the flag left out.",
    since="Only from this date on, or this long ago: 2026-03-01, 12h, 7d, 4w.",
)
def usage(
    c: Context, root: list[str] | None = None, since: str | None = None, json: bool = False, *, where: Where
) -> None:
    """Count each tool's calls and errors in pi's transcripts: usage [ROOT...]"""

    def work() -> Result:
        from pibox.output.usage import usage_result
        from pibox.usage import gathering
        from pibox.usage.tally import Tally

        tally, start, roots = Tally(), gathering.moment(since), [*(root or ()), *passed_on()[1:]]

        def step(gather: Callable[[Tally, str, Workspace], None], workspace: Workspace) -> Result:
            gather(tally, start, workspace)
            return Result(fields={}, summary="Read.")

        if roots:
            gathering.from_folders(tally, start, roots)
        places = [where._replace(hosts=())] * where.native + [where._replace(native=False)] * bool(where.hosts)
        steps = Work(partial(step, gathering.from_box), partial(step, gathering.from_install), runs_pi=False)
        read = [place.do(steps) for place in places or ([] if roots else [where])]
        if not read:
            gathering.from_any_config(tally)
        elif all(each.error for each in read) and not roots and not where.is_several:
            return read[0]
        return reduce(Result.then, [*read, usage_result(tally, gathering.guesses(), start)])

    run(work, json)


@command(at=ANYWHERE)
def doctor(c: Context, json: bool = False, *, where: Where) -> None:
    """Look at the engine, disk, base image, certificates, keys, SSH and the lock. It is safe to paste."""

    def step(native: bool, workspace: Workspace) -> Result:
        from pibox.doctor.examination import examine
        from pibox.output.doctor import doctor_result

        return doctor_result(examine(workspace, native=native))

    run(lambda: where.do(Work(partial(step, False), partial(step, True), describes_host=True, runs_pi=False)), json)
