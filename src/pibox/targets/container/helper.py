"""A short-lived container on a volume, with no network."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from pibox.core.advice import advise
from pibox.core.errors import StepFailed
from pibox.core.paths import BOX_HOME
from pibox.core.process import Done
from pibox.project.approved import ApprovedProject
from pibox.system.engine import Engine, labels, owned
from pibox.system.engine.objects import Mount
from pibox.system.engine.owned import EngineOperation
from pibox.system.engine.spec import ContainerSpec
from pibox.system.exec import Exec
from pibox.targets.box.backup import service_folder

WITH_PYTHON = re.compile(r"pibox:(tools-)?[0-9a-f]{16}")  # the tags of images that have pibox's own code
PI_FOLDERS = ("PI_CODING_AGENT_DIR", "PI_CODING_AGENT_SESSION_DIR")
# The image has the variables of [image], which the agent can choose. A helper keeps only these.
KEPT_VARIABLES = (*PI_FOLDERS, "PIBOX_UID", "PIBOX_GID", "PIBOX_SEAL")
WITHOUT_VARIABLES = (
    f"exec /usr/bin/env -i PATH=/usr/bin:/bin:/usr/sbin:/sbin HOME={BOX_HOME} "
    + "".join(f'{name}="${name}" ' for name in KEPT_VARIABLES)
    + '"$@"'
)
READ_BY_THE_LOADER = dict.fromkeys(("LD_PRELOAD", "LD_LIBRARY_PATH", "LD_AUDIT"), "")  # before that script runs


@dataclass(frozen=True)
class Helper:
    """Its commands run as root, with the volume as the home directory."""

    engine: Engine
    image: str
    volume: str | None  # with None, the helper gets an empty volume
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str] = field(default_factory=dict)  # only the KEPT_VARIABLES reach its command
    data: Mapping[str, str] = field(default_factory=dict)  # the volume of each service

    @property
    def reading(self) -> Exec:
        return self._exec(read_only=True)

    @property
    def writing(self) -> Exec:
        return self._exec(read_only=False)

    def _exec(self, *, read_only: bool) -> Exec:
        home = Mount("volume", self.volume or "", BOX_HOME, read_only and bool(self.volume), no_copy=True)
        data = [Mount("volume", name, service_folder(service), read_only, True) for service, name in self.data.items()]
        container = ContainerSpec(
            self.image,
            ["-c", WITHOUT_VARIABLES, "sh"],
            entrypoint="/bin/sh",
            env={**READ_BY_THE_LOADER, **self.env},
            mounts=[*self.mounts, *data, home],
            capabilities=["FOWNER", "FSETID"],
            extra=["--no-healthcheck"],
        )
        return owned.one_off(self.engine, "helper", container.for_user(self.engine.ids))._replace(explain=self._explain)

    def _explain(self, done: Done) -> StepFailed:
        self.engine.require()
        return StepFailed("volume", f"On the volume {self.volume}: {done.stderr_tail or 'the helper was ended'}")


@dataclass
class VolumeOperation(EngineOperation):
    """An operation on a home volume. It holds the volume's mutex."""

    subject = "the home volume"

    workspace: str  # the container's name of the box that it was for
    volume: str
    image: str

    @property
    def helper(self) -> Helper:
        """If the image has been deleted since, or is another version's, any other of pibox's will do."""
        if self.on.api.own_image(self.image):
            return Helper(self.on, self.image, self.volume)
        tags = (tag for each in self.on.api.images(labels.IMAGE) for tag in each.tags if WITH_PYTHON.fullmatch(tag))
        if not (image := next(filter(None, map(self.on.api.own_image, tags)), None)):
            raise StepFailed("volume", "There is no image to work on the volume with.", f"Run: {advise('build')}")
        return Helper(self.on, image.id, self.volume)


def pi_folders(project: ApprovedProject) -> dict[str, str]:
    """Returns the only variables of the config that a helper gets: those that move pi's folders."""
    given = project.config.image.env | project.config.box.env
    return {name: given[name] for name in PI_FOLDERS if name in given}
