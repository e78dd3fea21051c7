"""Every row, in the order in which one thing needs another."""

from collections.abc import Iterator
from functools import partial

from pibox.config.project import Project, load_project, project_of
from pibox.doctor import machine
from pibox.doctor import project as own
from pibox.doctor.keys import keys
from pibox.doctor.rows import Row, examined
from pibox.workspace import Workspace


def examine(workspace: Workspace, *, native: bool) -> list[Row]:
    project: Project | None = None

    def config() -> Iterator[Row]:
        nonlocal project
        project = load_project(workspace)
        yield Row("config", "pass", ", ".join(str(layer.file) for layer in project.layers) or "none, so pi alone")

    rows = examined("config", config) + ([] if native else examined("engine", machine.the_engine))
    has_engine = not native and rows[-1].status == "pass"
    subjects = {
        "builder": has_engine and partial(machine.builder, project or project_of(workspace, ())),
        "disk": (native or has_engine) and partial(machine.disk, native=native),
        "base": has_engine and project and partial(machine.base, project),
        "node": project and partial(machine.node, project),
        "certificates": project and partial(own.authorities, project),
        "trust": project and partial(own.approval, project, native=native),
        "lock": project and partial(own.lock, project),
        "keys": project and partial(keys, project, native=native, has_engine=has_engine),
        "ssh": project and partial(own.ssh, project, has_engine=has_engine),
    }
    for subject, look in subjects.items():
        if subject not in (("builder", "base", "ssh") if native else ("node",)):
            rows += (
                examined(subject, look) if look else [Row(subject, "skip", "Not looked at.", "Mend what failed above.")]
            )
    return rows
