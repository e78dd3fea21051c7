"""Verifies an image against a copy of the user's settings and extensions. The real volume is only read."""

from pibox import engine, owned
from pibox.box import covers
from pibox.box.spec import mount_options, variables
from pibox.box.viewing import viewer
from pibox.config.project import Project
from pibox.lock.file import Lock
from pibox.proof import Proof
from pibox.targets.container import Container, host_ids, run_options
from pibox.verify import TIME_LIMIT, Subject, verify
from pibox.volume.importing import TRANSFER
from pibox.workspace import BOX_HOME

COPY = "/pibox-rehearsal"


def rehearse(project: Project, image: str, lock: Lock | None, *, custom: bool = True) -> Proof:
    root, ids = str(project.workspace.folder), host_ids()
    outside = mount_options(project, read_only=True)
    options = [option for target, option in outside.items() if not target.startswith(f"{BOX_HOME}/")]
    covering = covers.look(project.workspace, project.config.box.private, project.hidden)
    covering.create_volumes()
    options += [*covering.options(), f"--network={'none' if project.config.seal else project.config.box.network}"]
    options += [engine.mount_option(type="volume", target=BOX_HOME), "--no-healthcheck", "--rm", *run_options(*ids)]
    with owned.throwaway_container("rehearsal") as container, variables(project) as given:
        name = container.name
        engine.docker("create", *container.options, *options, *given, image, "sleep", str(TIME_LIMIT), timeout=120)
        if engine.inspect("volume", project.volume):
            mounts = (engine.inspect("container", name) or {})["Mounts"]
            copy = next(mount["Name"] for mount in mounts if mount["Destination"] == BOX_HOME)
            with viewer(project, None, engine.mount_option(type="volume", source=copy, target=COPY)) as helper:
                helper.output([*TRANSFER, "rehearse", COPY])
        engine.docker("start", name, timeout=120)
        return verify(Subject.in_container(Container(name, *ids, root)), project, lock, custom=custom)
