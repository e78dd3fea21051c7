"""Each command's JSON still has the fields that the first release printed."""

from tests.support.released import fields_of, prepare_for_every_command, released


def test_no_json_field_is_gone(idle):
    prepare_for_every_command(idle)
    lost = {
        command: missing
        for command, fields in released("json-fields").items()
        if (missing := set(fields) - set(fields_of(idle.json(*command.split()))))
    }
    assert lost == {}
