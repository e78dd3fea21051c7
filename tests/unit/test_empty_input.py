"""An input counts as empty only if nothing can come from it any more."""

import os

from pibox.system.terminal import has_empty_input


def test_a_pipe_is_empty_only_once_it_is_drained_and_closed():
    reading, writing = os.pipe()
    assert not has_empty_input(reading)
    os.write(writing, b"x")
    os.close(writing)
    assert not has_empty_input(reading)
    assert os.read(reading, 1) == b"x" and has_empty_input(reading)
    os.close(reading)


def test_files_and_devices(tmp_path):
    (tmp_path / "empty").touch()
    for path, is_empty in {os.devnull: True, tmp_path / "empty": True, __file__: False, "/dev/zero": False}.items():
        with open(path, "rb") as file:
            assert has_empty_input(file.fileno()) == is_empty
