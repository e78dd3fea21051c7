"""An input past its limit gets a refusal that names the limit, and a large source is never held in memory."""

import os
import resource
import subprocess
import tracemalloc

import pytest

from pibox.core.content import tar_of
from pibox.project.lock import folder
from tests.support.packages import declare
from tests.support.project import PIBOX, write_files

GIGABYTES = 5 * 10**9
HUGE = object()  # a sparse file of that size
KEY = ".".join(["a"] * 20_000)
PAST_A_LIMIT = {
    "a long key": ({"pibox.toml": f"[settings]\n{KEY} = 1"}, "limit is 100 levels"),
    "a long table name": ({"pibox.toml": f"[settings.{KEY}]"}, "limit is 100 levels"),
    "a long quoted key in an inline table": (
        {"pibox.toml": "settings = {x = 1, " + '"a" . ' * 20_000 + "b = 1}"},
        "100",
    ),
    "deep arrays": ({"pibox.toml": "[settings]\na = " + "[" * 300 + "]" * 300}, "limit is 100 levels"),
    "very deep arrays": ({"pibox.toml": "[settings]\na = " + "[" * 100_000}, "limit is 100 levels"),
    "a long number": ({"pibox.toml": "[settings]\na = " + "1" * 10_000}, "limit"),
    "a long variable": ({"pibox.toml": f"[box.env]\nA = '{'x' * 2**17}'"}, "limit of 127 KiB"),
    "many checks": ({"pibox.toml": "[[checks]]\nname = 'a'\nrun = 'b'\n" * 201}, "limit of 200 checks"),
    "a huge config": ({"pibox.toml": HUGE}, "limit of 1 MiB"),
    "a huge lock": ({"pibox.lock": HUGE}, "limit of 16 MiB"),
    "a deep lock": ({"pibox.lock": '{"format": 1, "pi": ' + "[" * 300 + "]" * 300 + "}"}, "limit of 100 levels"),
    "a huge source of one file": (
        {"pibox.toml": declare("x", "path = 'x.ts'", source="./x.ts"), "x.ts": HUGE},
        "512 MiB",
    ),
    "a huge file in a source": ({"pibox.toml": declare("x"), "x/a": HUGE}, "limit of 512 MiB"),
    "a deep source": ({"pibox.toml": declare("x"), "x/" + "a/" * 150 + "b": ""}, "limit of 100 levels"),
    "a huge default file": ({"pibox.toml": "[files]\na = 'a'", "a": HUGE}, "limit of 64 MiB"),
}


@pytest.mark.parametrize(("files", "words"), PAST_A_LIMIT.values(), ids=PAST_A_LIMIT)
def test_an_input_past_its_limit_is_refused_in_little_memory(project, files, words):
    write_files(project.root, {name: "" if content is HUGE else content for name, content in files.items()})
    for name in (name for name, content in files.items() if content is HUGE):
        os.truncate(project.root / name, GIGABYTES)
    done = subprocess.run(
        [PIBOX, "up", "--native"],  # whose approval reads every source, and which needs no engine
        env=project.env,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**29, 2**29)),
    )
    assert done.returncode == 2 and words in done.stderr and len(done.stderr) < 500, done.stderr[:500]


def test_a_source_with_too_many_files_is_refused(project, monkeypatch):
    monkeypatch.setattr(folder, "COUNT_LIMIT", 10)
    project.configure(declare("x"), {f"x/{number}": "" for number in range(11)})
    assert "limit of 10 files" in project.pibox("up", "--native", status=2).stderr


def test_dots_in_a_text_are_no_key(load):
    assert load(f"[settings]\na = '{KEY}'\nb = ['x', '{KEY}']").config.settings["a"] == KEY


def test_a_large_source_is_hashed_packed_and_sent_as_a_stream(tmp_path):
    write_files(tmp_path, {"x/large": ""})
    os.truncate(tmp_path / "x/large", 100 * 2**20)
    tracemalloc.start()
    try:
        archive, digest = folder.archive(tmp_path / "x")
        assert digest == folder.digest(tmp_path / "x") and folder.secret_in(tmp_path / "x") is None
        with tar_of({"x.tar": archive}) as stream:
            assert int(subprocess.run(["wc", "-c"], stdin=stream, capture_output=True).stdout) > 100 * 2**20
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()


def test_the_digest_of_a_folder_is_the_one_in_the_locks_of_the_first_release(tmp_path):
    write_files(tmp_path, {"x/a.ts": "1", "x/sub/é.sh": "22"})
    (tmp_path / "x/sub/é.sh").chmod(0o700)
    (tmp_path / "x/link").symlink_to("a.ts")
    assert [folder.digest(tmp_path / name)[7:23] for name in ("x", "x/a.ts")] == [
        "e4ab4d019647471d",
        "ec3460d042a042d0",
    ]
