"""The engine, its builder, the disk and the base image. For a native install, Node."""

from collections.abc import Iterator

from pibox import engine, machine
from pibox.config.project import Project
from pibox.doctor.rows import Row
from pibox.image import bootstrap
from pibox.image.base import known_base, make_usable
from pibox.image.builder import buildx_hint, has_buildkit
from pibox.lock.npmrc import read_npmrc
from pibox.lock.pair import Pair
from pibox.native.programs import require_obtainable
from pibox.native.site import Site
from pibox.targets.survey import survey
from pibox.traits import traits

FULL, LITTLE = 2**29, 2 * 2**30


def the_engine() -> Iterator[Row]:
    engine.require()
    found = traits()
    yield Row("engine", "pass", ", ".join([found.name, found.architecture, *(["rootless"] * found.is_rootless)]))


def builder(project: Project) -> Iterator[Row]:
    remedy = buildx_hint()
    if has_buildkit():
        yield Row("builder", "pass", "BuildKit" if engine.program() == "docker" else "Podman's own")
    elif read_npmrc(project.workspace).secret:
        yield Row("builder", "fail", "There is no BuildKit, and only it can take the token in ~/.npmrc.", remedy)
    else:
        yield Row("builder", "warn", "There is no BuildKit. The old builder works, one step at a time.", remedy)


def disk(*, native: bool) -> Iterator[Row]:
    free = survey(machine.current(), "/", engine=not native and engine.program() == "docker").free
    status = "skip" if free < 0 else "fail" if free < FULL else "warn" if free < LITTLE else "pass"
    message = "df does not say how much is free." if free < 0 else f"{free / 2**30:.1f} GiB free"
    remedy = "Free some space: a first set-up takes up to 2 GiB." + ("" if native else " See: docker system df")
    yield Row("disk", status, message, remedy if status in ("fail", "warn") else "")


def base(project: Project) -> Iterator[Row]:
    known = known_base(project.base, Pair(project).base)
    if known and engine.inspect("image", known.reference):
        make_usable(known)
        yield Row("base", "pass", f"{project.base} is here, and has a Node that pi runs on")
    elif project.base == bootstrap.NAME:
        bootstrap.require_tools()
        yield Row("base", "skip", f"{project.base} is not made yet.", "`pibox build` makes it.")
    else:
        remedy = f"`pibox build` pulls it. With no way to an image registry, set PIBOX_BASE={bootstrap.NAME}."
        yield Row("base", "skip", f"{project.base} is not here yet.", remedy)


def node(project: Project) -> Iterator[Row]:
    site = Site(project.workspace)
    seen = site.ask("look", leave_no_trace=True, wanted=None, apply=False)
    require_obtainable(site, seen["lacks_programs"])
    if "node" in seen["lacks_programs"]:
        yield Row("node", "skip", "There is no Node that pi runs on.", "`pibox setup` fetches conda-forge's.")
    else:
        yield Row("node", "pass", f"Node {seen['node']['version']}" if seen["node"] else "the machine's own will do")
