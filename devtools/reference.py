"""Makes the manual's reference of commands and keys from the tasks and the schema."""

import ast
import inspect
import itertools
from collections.abc import Iterator
from typing import get_args, get_origin

from pydantic.fields import FieldInfo

from pibox.cli.commands import GROUPS, namespace
from pibox.cli.help import command_help
from pibox.project.config.editing import inline
from pibox.project.config.schema import FREE, Config, Table

GENERATED = "<!-- Made by `./dev docs`. To change this page, edit {}. -->"
COMMANDS_INTRODUCTION = """\
`pibox COMMAND --help` shows the same text. [Scripting](scripting.md) has the exit statuses and the JSON fields.

A command first does whatever it depends on: `up` locks and builds if it has to, and `pi` starts the box. Every command
takes `--debug`, which shows the whole output of a build and any traceback."""
KEYS_INTRODUCTION = """\
Every table is optional. [Config](config.md) explains where pibox looks for the files, and how it merges them.
*Approval* means that the key takes effect only after you have [approved](trust.md) it."""


def pages() -> dict[str, str]:
    """Returns the text of each generated page, by its file name in docs/reference."""
    commands = [
        "# Commands",
        GENERATED.format("the tasks.py of a feature in src/pibox/features"),
        COMMANDS_INTRODUCTION,
        *_commands(),
    ]
    keys = ["# Config keys", GENERATED.format("src/pibox/project/config/schema.py"), KEYS_INTRODUCTION, *_keys()]
    return {"commands.md": "\n\n".join(commands) + "\n", "keys.md": "\n\n".join(keys) + "\n"}


def _commands() -> Iterator[str]:
    names = {title: [namespace.transform(task.name) for task in tasks] for title, tasks in GROUPS.items()}
    links = [[title, ", ".join(f"[`{name}`](#pibox-{name})" for name in each)] for title, each in names.items()]
    yield _table(["Task", "Commands"], links)
    for title, each in names.items():
        yield f"## {title}"
        for name in each:
            found = command_help(namespace, name)
            yield f"### `pibox {name}`"
            yield f"{found.summary}. {found.details}".strip()
            yield f"Usage: `{found.usage}`"
            yield _table(["Argument", "Meaning"], [[f"`{word}`", text] for word, text in found.arguments.items()])
            yield "\n".join(["```sh", *found.examples, "```"])


def _keys(table: type[Table] = Config, prefix: str = "", *, free: bool = False) -> Iterator[str]:
    """Yields a section for each table in this one."""
    for name, field in table.model_fields.items():
        inner, is_free = _table_in(field), free or FREE in field.metadata
        if inner is None and table is Config:
            yield from (f"## `[{name}]`", descriptions(table)[name])
        elif inner and inner.__doc__:
            heading = f"[{name}]"
            if get_origin(field.annotation) is dict:
                heading = f"[{prefix}{name}.NAME]"
            elif get_origin(field.annotation) is list:
                heading = f"[[{name}]]"
            yield from (f"## `{heading}`", inner.__doc__)
            yield _table(["Key", "Default", "Meaning"], list(_rows(inner, free=is_free)))
            yield from _keys(inner, heading.strip("[]") + ".", free=is_free)


def _rows(table: type[Table], prefix: str = "", *, free: bool) -> Iterator[list[str]]:
    """A table without a docstring, such as `expect`, has no section of its own, and is listed with dotted keys."""
    for name, field in table.model_fields.items():
        if not (inner := _table_in(field)):
            approval = "" if free or FREE in field.metadata else " *Approval*"
            yield [f"`{prefix}{field.alias or name}`", _default(field), descriptions(table)[name] + approval]
        elif not inner.__doc__:
            yield from _rows(inner, f"{name}.", free=free)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "Required"
    return f"`{inline(field.default)}`" if field.default or field.default is False else ""


def _table_in(field: FieldInfo) -> type[Table] | None:
    kinds = (field.annotation, *get_args(field.annotation))
    return next((kind for kind in Table.__subclasses__() if kind in kinds), None)


def descriptions(table: type[Table]) -> dict[str, str]:
    """Returns the docstring under each key. pydantic could read them too, but every command would wait for that."""
    (definition,) = ast.parse(inspect.getsource(table)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(key.target): ast.literal_eval(after.value)
        for key, after in itertools.pairwise(definition.body)
        if isinstance(key, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def _table(headings: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in [headings, *rows]]
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1:]])
