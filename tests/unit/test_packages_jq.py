import jq
import pytest

from pibox.core import resources
from tests.support.entry_forms import HOME, IDENTITIES

PROGRAM = jq.compile((resources.CHECKS / "packages.jq").read_text(), args={"home": HOME, "agent": f"{HOME}/.pi/agent"})


def entries(*packages, **others):
    return PROGRAM.input_value({"packages": list(packages), **others}).first()


@pytest.mark.parametrize(("form", "identity"), IDENTITIES.items())
def test_every_form_as_a_string_and_as_an_object(form, identity):
    assert [entry["identity"] for entry in entries(form, {"source": form})] == [identity, identity]


def test_what_is_no_entry():
    assert [entry["identity"] for entry in entries(None, {}, 7, "", [], {"source": 1})] == [None] * 6


def test_only_the_array_counts():
    assert entries(x="/opt/x") == []
    assert PROGRAM.input_value({}).first() == []


def test_switched_off():
    none = {kind: [] for kind in ("extensions", "skills", "prompts", "themes")}
    options = [{}, {"extensions": []}, none, {"autoload": False}, {"autoload": False, "skills": ["a"]}]
    assert [entry["off"] for entry in entries(*({"source": "x", **o} for o in options))] == [
        False,
        False,
        True,
        True,
        False,
    ]
