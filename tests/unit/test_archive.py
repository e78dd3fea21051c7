import gzip
import io
import tarfile
import zlib

import pytest

from pibox.core.errors import PiboxError
from pibox.targets.container.volume import archive


def tar_of(*members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, kind, content in members:
            member = tarfile.TarInfo(name)
            member.type, member.uid, member.gid = kind, 501, 20
            if kind == tarfile.REGTYPE:
                member.size = len(content)
            else:
                member.linkname = content
            tar.addfile(member, io.BytesIO(content) if kind == tarfile.REGTYPE else None)
    return buffer.getvalue()


FILE, LINK, HARD = tarfile.REGTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE
PLAIN = tar_of(
    (".", tarfile.DIRTYPE, ""), ("./a", FILE, b"x" * 2000), ("./b", LINK, "/opt/x"), ("./.pi/c", HARD, "./a")
)
BACKUP = archive.header(len(PLAIN), zlib.crc32(PLAIN)) + PLAIN


def check(tmp_path, content):
    (tmp_path / "file").write_bytes(content)
    return archive.check(tmp_path / "file")


@pytest.mark.parametrize("content", [BACKUP, gzip.compress(BACKUP), PLAIN], ids=["ours", "compressed", "plain tar"])
def test_a_whole_file_passes(tmp_path, content):
    assert check(tmp_path, content) == archive.Contents(4, (501, 20))


REFUSED = {
    "one byte changed": (BACKUP.replace(b"xxx", b"xyx", 1), "damaged"),
    "cut short": (BACKUP[:-512], "truncated"),
    "cut short, compressed": (gzip.compress(BACKUP)[:-20], "cannot be restored"),
    "plain, cut in a file": (PLAIN[:1500], "unexpected end"),
    "plain, cut between files": (PLAIN[:3072], "truncated"),
    "plain, a header damaged": (PLAIN.replace(b"./b", b"./B"), "damaged"),
    "newer": (BACKUP.replace(b"format=1", b"format=2"), "newer pibox"),
    "no tar": (b"hello" * 1000, "not a tar file"),
    "empty": (b"", "not a tar file"),
    "no files": (tar_of(), "no files"),
    "no home": (tar_of(("agent/settings.json", FILE, b"")), "pibox import"),
    "upward": (tar_of(("a/../../x", FILE, b"")), "points outside"),
    "absolute": (tar_of(("/etc/x", FILE, b"")), "points outside"),
    "through a link": (tar_of(("a", LINK, "/etc"), ("./a/x", FILE, b"")), "points outside"),
    "over a link": (tar_of(("a", LINK, "/etc/x"), ("a", FILE, b"")), "points outside"),
    "a hard link out": (tar_of(("a", HARD, "../x")), "points outside"),
    "through a hard link to a link": (
        tar_of(("a", LINK, "/etc"), ("b", HARD, "a"), ("b/x", FILE, b"")),
        "points outside",
    ),
    "a device": (tar_of(("a", tarfile.CHRTYPE, "")), "device"),
}


@pytest.mark.parametrize(("content", "words"), REFUSED.values(), ids=REFUSED)
def test_what_is_refused(tmp_path, content, words):
    with pytest.raises(PiboxError, match=words):
        check(tmp_path, content)
