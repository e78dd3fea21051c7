"""Fetches a git source with the user's own logins, into a bare repository in pibox's cache."""

import hashlib
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from pibox.core import process
from pibox.core.advice import advise
from pibox.core.content import size_of
from pibox.core.errors import BadInput, StepFailed
from pibox.core.install_hints import local_install_hint
from pibox.core.mutex import flock
from pibox.core.paths import cache_folder
from pibox.project.config.sources import Git

log = logging.getLogger(__name__)
TIME_LIMIT = 600
SIZE_LIMIT = 2 * 2**30
ALL_REFS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
# An archive must be the commit's own bytes, whatever the repository's attributes or the user's config say.
ATTRIBUTES = "* -text -eol -ident -filter -working-tree-encoding -export-ignore -export-subst\n"
SETTINGS = ("core.hooksPath=/dev/null", "tar.umask=022", "http.lowSpeedLimit=1", "http.lowSpeedTime=60", "gc.auto=0")


def resolve(source: Git) -> str:
    """Returns the commit that the ref, or the remote's HEAD, points to now."""
    with _mirror(source) as mirror:
        if source.ref is None:
            candidates = ["refs/pibox/head"]
            _fetch(mirror, source, "+HEAD:refs/pibox/head")
        else:
            candidates = [f"refs/tags/{source.ref}", f"refs/heads/{source.ref}"]
            candidates += [source.ref] if re.fullmatch(r"[0-9a-f]{7,64}|refs/(heads|tags)/.+", source.ref) else []
            _fetch(mirror, source, *ALL_REFS)
        for candidate in candidates:
            if commit := _commit(mirror, candidate):
                return commit
    raise StepFailed(
        "unknown-ref",
        f"{source.url} has no branch, tag or commit {source.ref}.",
        f"To list them, run: git ls-remote {source.url}",
    )


def archive(source: Git, commit: str) -> IO[bytes]:
    """Returns a temporary tar file."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    with _mirror(source) as mirror:
        if not _commit(mirror, commit):
            _fetch(mirror, source, *ALL_REFS)
        if not _commit(mirror, commit):  # no branch holds it any more, but the server may
            _git(mirror, "fetch", "--", source.url, commit, check=False)
        done = _git(mirror, "archive", "--format=tar", "--prefix=package/", commit, check=False, stdout=file)
    if done.status:
        message = f"{source.url} no longer has the locked commit {commit}."
        raise StepFailed("unknown-ref", message, f"To pin the current commit, run: {advise('lock', '--update')}")
    if size_of(file) > SIZE_LIMIT:
        raise BadInput("config", f"{source.url} is over the limit of 2 GiB for a git source. Nothing was changed.")
    return file


@contextmanager
def _mirror(source: Git) -> Iterator[Path]:
    mirror = cache_folder() / "git" / hashlib.sha256(source.url.encode()).hexdigest()[:24]
    with flock(mirror.with_suffix(".lock"), source.url):
        if not (mirror / "info/attributes").exists():
            _create(mirror)
        yield mirror


def _create(mirror: Path, *options: str) -> None:
    """Starts the mirror afresh. The attributes file marks a complete mirror, so it goes first and comes last."""
    (mirror / "info/attributes").unlink(missing_ok=True)
    shutil.rmtree(mirror, ignore_errors=True)
    (mirror / "info").mkdir(parents=True, exist_ok=True)
    _git(mirror, "init", "--bare", "--template=", *options)
    (mirror / "info/attributes").write_text(ATTRIBUTES)


def _commit(mirror: Path, name: str) -> str:
    return _git(mirror, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}", check=False).text


def _fetch(mirror: Path, source: Git, *refspecs: str) -> None:
    log.info("Fetching %s", source.url)
    fetch = ["fetch", "--quiet", "--prune", "--no-tags", "--", source.url, *refspecs]
    done = _git(mirror, *fetch, check=False)
    if done.status and re.search(r"sha-?256", done.stderr_tail, re.I) and (wanted := _other_format(mirror, source)):
        _create(mirror, f"--object-format={wanted}")
        done = _git(mirror, *fetch, check=False)
    if done.status:
        raise StepFailed(
            "git",
            f"git could not fetch {source.url}: {done.stderr_tail}",
            f"See whether this works: git ls-remote {source.url}",
        )


def _other_format(mirror: Path, source: Git) -> str | None:
    """Returns the hash that names the remote's objects, if the mirror uses another. git cannot fetch across the two."""
    first_name = _git(mirror, "ls-remote", "--", source.url, check=False).text.partition("\t")[0]
    remotes = {40: "sha1", 64: "sha256"}.get(len(first_name))
    return remotes if remotes != _git(mirror, "rev-parse", "--show-object-format").text else None


def _git(mirror: Path, *arguments: str, check: bool = True, stdout: IO[bytes] | None = None) -> process.Done:
    environment = {**os.environ, "GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file"}
    command = ["git", f"--git-dir={mirror}", *(part for setting in SETTINGS for part in ("-c", setting)), *arguments]
    try:
        return process.run(
            command, cwd=mirror, env=environment, timeout=TIME_LIMIT, check=check, code="git", stdout=stdout
        )
    except FileNotFoundError:
        raise StepFailed("git", "A git source needs `git` on this machine.", local_install_hint("git")) from None
