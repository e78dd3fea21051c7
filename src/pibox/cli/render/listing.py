"""Renders `pibox list`."""

from pibox.cli.render.console import Result
from pibox.cli.render.tables import rendered, text_table
from pibox.core.streams import size_text
from pibox.targets.container.listing import Listed, Other

GONE = (
    "A box keeps its data after its workspace is gone. To copy that data into another project's box, run "
    "`pibox import VOLUME` there. To delete it, run `docker rm --force CONTAINER` and `docker volume rm "
    "VOLUME`."
)
NO_SIZE = (
    "A size is shown as ? if the engine did not report it. The engine may be measuring the volumes for another "
    "command, so run this again in a moment."
)


def listing_result(boxes: list[Listed], others: list[Other]) -> Result:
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
    advice += ["", NO_SIZE] if any(each.size is None for each in boxes) else []
    parts = [table, *advice] if boxes else ["There are no boxes."]
    if others:
        more = ((each.kind, each.name, "" if each.size is None else size_text(each.size)) for each in others)
        parts += ["", text_table(("pibox also has", "Name", "Size"), more)]
    fields = {"boxes": [each._asdict() for each in boxes], "other": [each._asdict() for each in others]}
    return Result(rendered(*parts), fields)
