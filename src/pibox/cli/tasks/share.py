"""Images and other tools: build, export."""

from invoke.context import Context

from pibox.cli.render.console import Result, ask
from pibox.cli.selector import CONTAINER, TargetSelector
from pibox.cli.tasks.running import ON_HOSTS, command, run
from pibox.project.workspace import Workspace, find_workspace


@command(
    at=ON_HOSTS,
    push="IMAGE: Push the image under this name. It is built without your local and personal config.",
    platform="PLATFORM: Build for this platform, such as linux/arm64, without your local and personal config.",
)
def build(
    c: Context,
    push: str | None = None,
    platform: str | None = None,
    locked: bool = False,
    json: bool = False,
    *,
    where: TargetSelector,
) -> None:
    """Build the image, and check that its packages load.

    `up` builds by itself when it has to, so you need this mainly for CI and for pushing.

    Examples:
        pibox build --locked
        pibox build --push registry.example.com/team/box:7
    """

    def step(workspace: Workspace) -> Result:
        from pibox.cli.render.image import image_result
        from pibox.commands.lock import build
        from pibox.image.publishing import publish
        from pibox.targets.protocol import Build

        if not (push or platform):
            return image_result(build(workspace, ask, locked=locked))
        image, reference, digest = publish(workspace, ask, push, platform, locked=locked)
        pushed = Result(f"Pushed {reference}@{digest}", {"pushed": {"reference": reference, "digest": digest}})
        return image_result(Build(*image)).then(pushed if reference else Result())

    run(lambda: where.run(step, CONTAINER), json)


@command(
    format="FORMAT: compose, devcontainer or kubernetes.",
    image="IMAGE: Use this pushed image, not one that is built here.",
)
def export(c: Context, format: str, image: str | None = None) -> None:
    """Print the box as a Compose, devcontainer or Kubernetes file.

    Examples:
        pibox export compose
        pibox export kubernetes --image registry.example.com/team/box:7
    """

    def work() -> Result:
        from pibox.commands.export import export

        return Result(export(find_workspace(), ask, format, image))

    run(work)
