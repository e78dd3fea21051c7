import bz2
import gzip
import io
import lzma
import os
import tarfile
import tracemalloc
import zlib

import pytest

from pibox.core.errors import PiboxError
from pibox.targets.box import archive
from tests.support.project import run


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


def with_data(*members):
    folders = [(name, tarfile.DIRTYPE, "") for name in ("home", "services/db")]
    plain = tar_of(folders[0], ("home/a", LINK, "/etc"), folders[1], *members)
    return archive.header(len(plain), zlib.crc32(plain), 2) + plain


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
    "newer": (BACKUP.replace(b"format=1", b"format=4"), "newer pibox"),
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
    "a service's file outside its part": (with_data(("services/db/../x", FILE, b"")), "points outside"),
    "a part of no kind": (with_data(("./services/db/x", FILE, b"")), "neither the home"),
    "a service's folder as a link": (with_data(("services/web", LINK, "/etc")), "would replace"),
    "a hard link to another part": (with_data(("services/db/x", HARD, "home/a")), "points outside"),
    "through a link in a part": (
        with_data(("services/db/a", LINK, "/etc"), ("services/db/a/x", FILE, b"")),
        "points outside",
    ),
    "a part in two pieces": (with_data(("home/a/x", FILE, b"")), "damaged"),
    "a device": (tar_of(("a", tarfile.CHRTYPE, "")), "device"),
}


@pytest.mark.parametrize(("content", "words"), REFUSED.values(), ids=REFUSED)
def test_what_is_refused(tmp_path, content, words):
    with pytest.raises(PiboxError, match=words):
        check(tmp_path, content)


def block(kind, size, name="./.pi/a"):
    member = tarfile.TarInfo(name)
    member.type, member.size = kind, size
    return member.tobuf(tarfile.GNU_FORMAT)


def extension(kind, content):
    return block(kind, len(content)) + content + bytes(-len(content) % 512)


def with_pax(fields, data=b""):
    member = tarfile.TarInfo("./.pi/a")
    member.pax_headers, member.size = fields, len(data)
    return member.tobuf(tarfile.PAX_FORMAT) + data + bytes(-len(data) % 512) + PLAIN


HOME = block(tarfile.DIRTYPE, 0, "./.pi")
CLAIMS = {
    "a pax header": (block(tarfile.XHDTYPE, 2**32), "limit of 16 MiB"),
    "a global pax header": (block(tarfile.XGLTYPE, 2**32), "limit of 16 MiB"),
    "a long name": (block(tarfile.GNUTYPE_LONGNAME, 2**40), "limit of 16 MiB"),
    "a long link, later on": (HOME + block(tarfile.GNUTYPE_LONGLINK, 2**32), "limit of 16 MiB"),
    "a negative header size": (block(tarfile.XHDTYPE, -512), "limit of 16 MiB"),
    "a sparse map in the header": (with_pax({"GNU.sparse.numblocks": str(2**32)}), "limit of 10,000,000 pieces"),
    "a sparse map in the data": (
        with_pax({"GNU.sparse.major": "1", "GNU.sparse.minor": "0"}, b"4000000000\n" + b"1\n" * 1000),
        "limit of 10,000,000 pieces",
    ),
    "a negative file size": (HOME + block(FILE, -512) + PLAIN, "damaged"),
    "a size that no file has": (HOME + block(FILE, 2**80) + PLAIN, "damaged|truncated"),
    "a size that no disk has": (HOME + block(FILE, 2**61) + PLAIN, "damaged|truncated"),
    "a folder with data": (block(FILE, 512, "./.pi/") + block(FILE, 0, "/etc/x") + PLAIN, "damaged"),
    "a pipe with data": (block(tarfile.FIFOTYPE, 512) + PLAIN, "damaged"),
    "an owner that Linux lacks": (with_pax({"uid": str(2**32)}), "damaged"),
    "records that overlap": (extension(tarfile.XHDTYPE, b"2 " * 5000 + b"=") + PLAIN, "damaged"),
    "a header of digits": (extension(tarfile.XHDTYPE, b"1" * 5000) + PLAIN, "damaged"),
}


@pytest.mark.parametrize("compress", [bytes, gzip.compress, bz2.compress], ids=["plain", "gzip", "bzip2"])
@pytest.mark.parametrize(("content", "words"), CLAIMS.values(), ids=CLAIMS)
def test_what_a_header_claims_is_refused_with_little_memory(tmp_path, content, words, compress):
    content = compress(content + bytes(2048))
    tracemalloc.start()
    try:
        with pytest.raises(PiboxError, match=words):
            check(tmp_path, content)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_a_chain_of_headers_counts_as_one(tmp_path):
    link = extension(tarfile.GNUTYPE_LONGNAME, b"./.pi/a")
    assert check(tmp_path, link * 2000 + PLAIN).members == 4
    with pytest.raises(PiboxError, match="limit of 16 MiB"):
        check(tmp_path, extension(tarfile.GNUTYPE_LONGNAME, bytes(2**20)) * 17 + PLAIN)


def test_a_compressed_file_is_read_to_its_own_checksum(tmp_path):
    assert check(tmp_path, lzma.compress(PLAIN)).members == 4
    with pytest.raises(PiboxError, match="CRC check failed"):
        check(tmp_path, gzip.compress(PLAIN + bytes(2**20))[:-8] + bytes(8))


@pytest.mark.parametrize(
    "options", [["--format=gnu"], *(["--format=pax", f"--sparse-version={each}"] for each in ("0.0", "0.1", "1.0"))]
)
def test_the_sparse_files_and_long_names_of_gnu_tar_pass(tmp_path, monkeypatch, options):
    (folder := tmp_path / "home/.pi").mkdir(parents=True)
    with (folder / ("é" * 100)).open("wb") as file:
        for piece in range(60):
            os.pwrite(file.fileno(), b"x", piece * 2**16)
    (folder / "link").symlink_to("x" * 300)
    run("tar", "-cf", tmp_path / "made", "--sparse", *options, "-C", folder.parent, ".")
    assert archive.check(tmp_path / "made") == archive.Contents(4, (os.getuid(), folder.parent.stat().st_gid))
    monkeypatch.setattr(archive, "SPARSE_LIMIT", 30)
    with pytest.raises(PiboxError, match="limit of 30 pieces"):
        archive.check(tmp_path / "made")


def path_of(length):
    return ("./.pi/" + ("d" * 199 + "/") * 30)[: length - 1] + "f"


LENGTHS = {
    "the longest path": ((path_of(4095), FILE, b""), None),
    "the longest folder": ((path_of(4095), tarfile.DIRTYPE, ""), None),
    "a longer path": ((path_of(4096), FILE, b""), "its path is over the limit of 4,095 bytes"),
    "the longest name": (("./.pi/" + "x" * 255, FILE, b""), None),
    "a longer name": (("./.pi/" + "é" * 128 + "/a", FILE, b""), "name in its path is over the limit of 255 bytes"),
    "the longest target": (("./.pi/a", LINK, "x" * 4095), None),
    "a longer target": (("./.pi/a", LINK, "x" * 4096), "target of this link"),
    "no target": (("./.pi/a", LINK, ""), "target of this link"),
    "a file from another tar": (("./.pi/a", b"M", ""), "starts in another tar file"),
}


@pytest.mark.parametrize(("member", "words"), LENGTHS.values(), ids=LENGTHS)
def test_what_gnu_tar_cannot_extract_is_refused_in_one_short_line(tmp_path, member, words):
    (file := tmp_path / "file").write_bytes(tar_of(member))
    (tmp_path / "out").mkdir()
    run("tar", "-xf", file, "-C", tmp_path / "out", status=2 if words else 0)
    if words is None:
        assert archive.check(file).members == 1
        return
    with pytest.raises(PiboxError, match=words) as refused:
        archive.check(file)
    line = refused.value.message.removeprefix(str(file))
    assert member[0][:20] in line and len(line) < 200 and "\n" not in line
