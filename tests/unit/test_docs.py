"""The manual agrees with the product."""

import re
import shlex

import pytest

from devtools.reference import descriptions, pages
from pibox.cli.commands import namespace
from pibox.project.config.schema import Config, Table
from tests.support.project import ROOT
from tests.support.released import check_ids

DOCS = ROOT / "docs"
PAGES = {page: page.read_text() for page in [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]}
TEXT = "\n".join(PAGES.values())
FLAGS = {
    context.name: {flag for flag, argument in context.flags.items() if not argument.positional}
    for context in namespace.to_contexts()
}
SHELL = "".join(re.findall(r"(?s)```(?:sh|console)\n(.*?)```", TEXT))
COMMANDS = {*re.findall(r"`pibox ([a-z][^`]*)`", TEXT), *re.findall(r"(?m)^(?:\$ )?pibox ([^#\n]*)", SHELL)}


@pytest.mark.parametrize("block", re.findall(r"(?s)```toml\n(.*?)```", TEXT))
def test_each_toml_block_loads(load, block):
    assert load(block).config != Config()


@pytest.mark.parametrize("line", sorted(COMMANDS))
def test_each_command_and_flag_exists(line):
    """A flag belongs to the command before it."""
    first, *words = shlex.split(line.partition(" -- ")[0])
    flags = FLAGS[first]
    for word in words:
        flags = FLAGS.get(word, flags) if first == "up" else flags
        assert not word.startswith("--") or word in flags


def test_the_generated_pages_are_current():
    generated = pages()
    assert {name: PAGES[DOCS / "reference" / name] for name in generated} == generated, "run ./dev docs"


@pytest.mark.parametrize("table", [table for table in Table.__subclasses__() if table is not Config])
def test_each_key_has_a_row_with_its_own_description(table):
    described, rows = descriptions(table), PAGES[DOCS / "reference/keys.md"].splitlines()
    for name, field in table.model_fields.items():
        if name not in ("expect", "providers", "prices", "git"):  # tables, whose own keys have rows
            assert any(f"{field.alias or name}` | " in row and described[name] in row for row in rows)


def test_each_check_has_a_row():
    assert set(re.findall(r"(?m)^\| `(\w+\.\w+)` \|", PAGES[DOCS / "reference/verify.md"])) == check_ids()


def test_each_link_leads_somewhere():
    for page, text in (PAGES | {ROOT / "CHANGELOG.md": (ROOT / "CHANGELOG.md").read_text()}).items():
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / file if file else page).read_text())
            anchors = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
            assert not anchor or anchor in anchors, f"{page.name} links to {file}#{anchor}"


def test_the_index_lists_each_page():
    names = [str(page.relative_to(DOCS)) for page in DOCS.glob("*/*.md")]
    assert names and [name for name in names if f"]({name})" not in PAGES[DOCS / "README.md"]] == []


def test_each_file_that_the_architecture_names_exists():
    named = re.findall(r"`((?:[a-z_]+/)+[a-z_]+\.py)`", PAGES[DOCS / "background/architecture.md"])
    folders = (ROOT, ROOT / "src/pibox", ROOT / "entrypoint")
    assert named and [name for name in named if not any((folder / name).exists() for folder in folders)] == []
