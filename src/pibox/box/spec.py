"""How a project's container is made."""

import hashlib
import json
import tempfile
from dataclasses import dataclass

from pibox import engine
from pibox.box.state import IDLE_COMMAND, LABEL, Box
from pibox.config.mounts import parse_mount
from pibox.config.project import Project
from pibox.image.build import Image
from pibox.targets.container import host_ids, run_options
from pibox.workspace import BOX_HOME


@dataclass(frozen=True)
class Spec:
    project: Project
    image: Image

    def describes(self, box: Box) -> bool:
        return box.image_id == self.image.id and box.label("spec") == self._digest()

    def create(self, name: str) -> str:
        """The new container's id. It is not started."""
        project = self.project
        labels = {"workspace": project.workspace.root, "volume": project.volume, "tag": self.image.tag}
        labels |= {"user": "{}:{}".format(*host_ids()), "spec": self._digest()}
        options = [*self._options(), *(f"--label={LABEL}.{key}={value}" for key, value in labels.items())]
        if not engine.inspect("volume", project.volume):
            engine.docker("volume", "create", f"--label={LABEL}.workspace={project.workspace.root}", project.volume)
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="pibox-env-") as variables:
            for variable, value in project.config.box.env.items():
                if "\n" in value or "\r" in value:  # more than an env file can hold
                    options.append(f"--env={variable}={value}")
                else:
                    variables.write(f"{variable}={value}\n")
            variables.flush()
            options += [f"--name={name}", f"--env-file={variables.name}"]
            return engine.docker("create", *options, self.image.id, *IDLE_COMMAND, timeout=120)

    def _digest(self) -> str:
        return hashlib.sha256(json.dumps([self._options(), self.project.config.box.env]).encode()).hexdigest()

    def _options(self) -> list[str]:
        box, root = self.project.config.box, str(self.project.workspace.root)
        return [
            *run_options(*host_ids()),
            f"--network={box.network}",
            *([f"--memory={box.memory}"] if box.memory else []),
            f"--workdir={root}",
            engine.mount_option(type="volume", source=self.project.volume, target=BOX_HOME),
            engine.mount_option(type="bind", source=root, target=root),
            *(self._mount(text) for text in box.mounts),
        ]

    def _mount(self, text: str) -> str:
        mount = parse_mount(text)
        source = mount.source if mount.is_volume else str(mount.locate(self.project.workspace.root))
        kind = "volume" if mount.is_volume else "bind"
        return engine.mount_option(type=kind, source=source, target=mount.target, readonly=str(mount.read_only).lower())


def require_mounts(project: Project) -> None:
    """Before a build, so that a slip in a path costs seconds."""
    targets = {str(project.workspace.root)}
    for index, mount in enumerate(map(parse_mount, project.config.box.mounts)):
        key: list[str | int] = ["box", "mounts", index]
        if not mount.is_volume and not (source := mount.locate(project.workspace.root)).exists():
            raise project.refusal(key, f"names {source}, which does not exist")
        if mount.target in targets:
            raise project.refusal(key, f"goes to {mount.target}, where another mount is")
        targets.add(mount.target)
