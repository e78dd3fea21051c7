"""What a release stored opens in every later one. The files under fixtures/formats are never changed."""

import tarfile

from pibox.project.lock import file as lock_file
from pibox.targets.container.volume import archive
from pibox_entry import record
from tests.support.homes import image, snapshot
from tests.support.project import FIXTURES, run

FORMATS = FIXTURES / "formats"


def test_every_format_has_its_fixture():
    for name, module in {"pibox.lock": lock_file, "record.json": record, "backup.tar": archive}.items():
        assert all((FORMATS / str(number) / name).is_file() for number in range(1, module.FORMAT + 1))


def test_lock_1():
    lock = lock_file.read_lock(FORMATS / "1/pibox.lock")
    assert (lock.base.image, lock.pi.version) == ("node:24-trixie-slim", "1.10.0")
    assert (lock.packages["from-git"].commit, lock.packages["from-git"].path) == ("b" * 40, "sub")
    assert lock.packages["from-folder"].digest == "sha256:" + "c" * 64
    assert lock.packages["pi-subagents"].tree["node_modules/acorn"]["version"] == "8.18.0"


def test_backup_1():
    assert archive.check(FORMATS / "1/backup.tar").owner == (501, 20)
    with tarfile.open(FORMATS / "1/backup.tar") as tar:
        assert tar.extractfile("./.pi/agent/pibox/record.json").read() == (FORMATS / "1/record.json").read_bytes()


def test_record_1_undoes_all_that_it_names(home):
    run("tar", "-xf", FORMATS / "1/backup.tar", "-C", home.folder, "--no-same-owner")
    assert home.converge(image()).notes == []
    assert home.read() == {"mine": 1, "packages": ["npm:old@1.0.0"]}
    assert set(snapshot(home.folder)) == {
        f".pi/agent/{n}" for n in ("settings.json", "pibox/record.json", "extensions/old.ts")
    }
