"""Images and other tools: build, export."""

from pathlib import Path

from pibox.command.selector import CONTAINER
from pibox.command.task import ON_HOSTS, command, one_of
from pibox.core.errors import BadInput
from pibox.project.workspace import Workspace
from pibox.system.console import Result, ask, outcome


@command(
    at=ON_HOSTS,
    needs=CONTAINER,
    push="IMAGE: Push the image under this name. It is built without your local and personal config.",
    platform="PLATFORM: Build for this platform, such as linux/arm64, without your local and personal config.",
    pi="VERSION: Prove the packages on this pi, or on `latest` or `oldest`. Can be repeated.",
    junit="FILE: With --pi: also write the checks to this file, as JUnit XML.",
)
def build(
    workspace: Workspace,
    push: str | None = None,
    platform: str | None = None,
    locked: bool = False,
    pi: list[str] | None = None,
    junit: str | None = None,
) -> Result:
    """Build the image, and check that its packages load.

    It starts no box. `up` builds by itself when it has to, so you need this mainly for CI and for pushing.

    With --pi, it loads the packages on each version, and runs a turn and your [[checks]]. That ignores your personal
    config, and changes no lock. In a package's own folder, it needs no pibox.toml.

    Examples:
        pibox build --locked
        pibox build --push registry.example.com/team/box:7
        pibox build --pi oldest --pi latest
    """
    from pibox.command.building import build
    from pibox.features.share.publish import image_result, publish
    from pibox.targets.protocol import Build

    if pi:
        for flag, value in {"push": push, "platform": platform, "locked": locked}.items():
            one_of(pi=pi, **{flag: value})
        return _proven(workspace, pi, junit)
    if junit:
        raise BadInput("usage", "build takes --junit only with --pi.", "For a box, give --junit to verify.")
    if not (push or platform):
        return image_result(build(workspace, ask, locked=locked))
    image, reference, digest = publish(workspace, ask, push, platform, locked=locked)
    pushed = Result(f"Pushed {reference}@{digest}", {"pushed": {"reference": reference, "digest": digest}})
    return image_result(Build(*image)).then(pushed if reference else Result())


def _proven(workspace: Workspace, versions: list[str], junit: str | None) -> Result:
    from pibox.features.share import proving
    from pibox.features.verify.output import with_checks, write_junit

    proving.require_valid(versions)
    result = outcome(lambda: proving.proofs_result(proving.prove(workspace, ask, versions)))
    if junit:  # after an error too, or an earlier run's green report would stay in the file
        suites = [{**each, "name": f"pi {each['pi']}"} for each in (result.fields or {}).get("versions", [])]
        write_junit(Path(junit), {"hosts": suites} if suites else with_checks(result).fields or {})
    return result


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
