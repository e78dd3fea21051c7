"""Images and other tools: build, export."""

from pibox.command.selector import CONTAINER
from pibox.command.task import ON_HOSTS, command
from pibox.project.workspace import Workspace
from pibox.system.console import Result, ask


@command(
    at=ON_HOSTS,
    needs=CONTAINER,
    push="IMAGE: Push the image under this name. It is built without your local and personal config.",
    platform="PLATFORM: Build for this platform, such as linux/arm64, without your local and personal config.",
)
def build(workspace: Workspace, push: str | None = None, platform: str | None = None, locked: bool = False) -> Result:
    """Build the image, and check that its packages load.

    It starts no box. `up` builds by itself when it has to, so you need this mainly for CI and for pushing.

    Examples:
        pibox build --locked
        pibox build --push registry.example.com/team/box:7
    """
    from pibox.command.building import build
    from pibox.features.share.publish import image_result, publish
    from pibox.targets.protocol import Build

    if not (push or platform):
        return image_result(build(workspace, ask, locked=locked))
    image, reference, digest = publish(workspace, ask, push, platform, locked=locked)
    pushed = Result(f"Pushed {reference}@{digest}", {"pushed": {"reference": reference, "digest": digest}})
    return image_result(Build(*image)).then(pushed if reference else Result())


@command(
    at=("cluster",),
    has_json=False,
    name="NAME: For Kubernetes: the name of the box, and so of its claims. It starts with pibox-.",
    cluster="NAME: For Kubernetes: push the image, and print what `up --cluster NAME` would apply.",
    format="FORMAT: compose, devcontainer, kubernetes or sbom.",
    image="IMAGE: Use this pushed image, not one that is built here.",
)
def export(workspace: Workspace, format: str, image: str | None = None, name: str | None = None) -> Result:
    """Print the box as a Compose, devcontainer or Kubernetes file, or as a bill of materials.

    Examples:
        pibox export compose
        pibox export sbom
        pibox export kubernetes --image registry.example.com/team/box:7
    """
    from pibox.features.share.export import export

    return Result(export(workspace, ask, format, image, name))
