"""The config: init, add, remove, config, catalog."""

from pathlib import Path

from invoke.context import Context

from pibox.output.console import Result, ask
from pibox.tasks.running import command, one_of, run
from pibox.where import Where
from pibox.work import Work
from pibox.workspace import Workspace, find_workspace

PERSONAL = "In your personal file, which every project reads."
LOCAL = "In pibox.local.toml, which is not committed."


@command(
    preset="Start with this group of packages. Can be repeated.",
    from_="Describe the pi in this folder, such as ~/.pi.",
    personal=PERSONAL,
)
def init(
    c: Context, preset: list[str] | None = None, from_: str | None = None, personal: bool = False, json: bool = False
) -> None:
    """Write a pibox.toml in this folder."""

    def work() -> Result:
        from pibox.authoring import start
        from pibox.output.config import edit_result
        from pibox.workspace import checked, nowhere

        workspace = nowhere() if personal else checked(Workspace(Path.cwd(), None))
        done = start.init(workspace, "personal" if personal else "project", preset or [], from_)
        following = "pibox setup" if done.packages else "pibox add NAME, or pibox setup for pi alone"
        return edit_result(done, "package", following + (", in any project" if personal else ""))

    run(work, json)


@command(
    at=("native",),
    source="A name in the catalog, npm:NAME, a git URL or ./folder.",
    name="Its name under /opt.",
    path="The package, or one extension file, inside the source.",
    scripts="Run its npm install scripts.",
    local=LOCAL,
    personal=PERSONAL,
)
def add(
    c: Context,
    source: str,
    name: str | None = None,
    path: str | None = None,
    scripts: bool = False,
    local: bool = False,
    personal: bool = False,
    json: bool = False,
    *,
    where: Where,
) -> None:
    """Build and probe a package, then write it to the config with what it gave: add SOURCE"""

    def step(workspace: Workspace) -> Result:
        from pibox.authoring import adding, wish
        from pibox.output.config import edit_result

        layer = one_of(local=local, personal=personal) or "project"
        keys = {key: value for key, value in {"path": path, "scripts": scripts}.items() if value}
        wished = wish.wish_for(source, workspace, layer, name, keys)
        done = adding.add(workspace, ask, wished, layer, natively=where.native)
        return edit_result(done, "added", "`pibox up`, or just `pibox pi`" if not where.native else "`pibox up`")

    run(lambda: where.do(Work(step, step)), json)


@command(name="A package of the config.", local=LOCAL, personal=PERSONAL)
def remove(c: Context, name: str, local: bool = False, personal: bool = False, json: bool = False) -> None:
    """Take a package out of the config and the lock: remove NAME"""

    def work() -> Result:
        from pibox.authoring import removing
        from pibox.output.config import edit_result

        done = removing.remove(find_workspace(), name, one_of(local=local, personal=personal))
        return edit_result(
            done, "removed", "`pibox up`, with --native if that is where you work. What it has saved stays"
        )

    run(work, json)


@command()
def config(c: Context, json: bool = False) -> None:
    """Show the merged config, and the layer that each value comes from."""

    def work() -> Result:
        from pibox.config.project import load_project
        from pibox.output.config import config_result

        return config_result(load_project(find_workspace()))

    run(work, json)


@command()
def catalog(c: Context, json: bool = False) -> None:
    """List the packages and presets that `add` and `init` know by name."""

    def work() -> Result:
        from pibox.output.config import catalog_result

        return catalog_result()

    run(work, json)
