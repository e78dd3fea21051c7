"""The manual's examples are held against the product."""

import re
import shlex

import pytest

from pibox.project.config.schema import Config, Table, keys_of
from pibox.tasks import namespace
from tests.support.project import ROOT

PAGES = {page: page.read_text() for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]}
TEXT = "\n".join(PAGES.values())
FLAGS = {
    context.name: {flag for flag, argument in context.flags.items() if not argument.positional}
    for context in namespace.to_contexts()
}
SHELL = "".join(re.findall(r"(?s)```sh\n(.*?)```", TEXT))
COMMANDS = {*re.findall(r"`pibox ([a-z][^`]*)`", TEXT), *re.findall(r"(?m)^pibox ([^#\n]*)", SHELL)}


@pytest.mark.parametrize("block", re.findall(r"(?s)```toml\n(.*?)```", TEXT))
def test_each_toml_block_loads(load, block):
    assert load(block).config != Config()


@pytest.mark.parametrize("line", sorted(COMMANDS))
def test_each_command_and_flag_exists(line):
    words = shlex.split(line.partition(" -- ")[0])
    assert {word for word in words if word.startswith("--")} <= FLAGS[words[0]]


def test_the_manual_has_each_command_flag_and_key():
    page = (
        PAGES[ROOT / "docs/commands.md"]
        .replace("*anywhere*", "--native *hosts*")
        .replace("*hosts*", "--host --jobs --box")
    )
    rows = dict(re.findall(r"(?m)^\| `([\w-]+)[^|]*\|[^|]*\|([^|]*)\|$", page))
    assert {name: set(re.findall(r"--[\w-]+", flags)) for name, flags in rows.items()} == FLAGS
    keys = {key for table in Table.__subclasses__() for key in keys_of(table)}
    assert [key for key in keys if not re.search(rf"[`.\[]{key}[`.\]]", TEXT)] == []


def test_each_link_leads_somewhere():
    for page, text in PAGES.items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / file if file else page).read_text())
            assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
