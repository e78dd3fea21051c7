"""An engine's boxes as a result."""

from pibox.cli.render.console import Result
from pibox.cli.render.tables import rendered, text_table
from pibox.targets.container.listing import Listed
from pibox.targets.container.volume.helper import size_text

GONE = (
    "A box whose workspace is gone still has its work. `pibox import VOLUME` brings that into another, and "
    "`docker rm --force CONTAINER` and `docker volume rm VOLUME` delete it."
)


def listing_result(boxes: list[Listed]) -> Result:
    rows = (
        (
            each.workspace + ("" if each.workspace_exists else " (gone)"),
            each.box or "-",
            each.state,
            each.name or "-",
            each.volume,
            "?" if each.size is None else size_text(each.size),
        )
        for each in boxes
    )
    table = text_table(("Workspace", "Box", "State", "Container", "Volume", "Size"), rows)
    advice = [] if all(each.workspace_exists for each in boxes) else ["", GONE]
    return Result(
        rendered(table, *advice) if boxes else "There is no box.", {"boxes": [each._asdict() for each in boxes]}
    )
