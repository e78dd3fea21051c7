"""Fetches a git source into a bare repository in pibox's cache, with the user's own logins or as a stranger."""

import hashlib
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from pibox.core import process
from pibox.core.advice import advise
from pibox.core.content import size_of
from pibox.core.errors import BadInput, StepFailed
from pibox.core.install_hints import local_install_hint
from pibox.core.mutex import flock
from pibox.core.paths import cache_folder
from pibox.project.config.entries import Git

log = logging.getLogger(__name__)
TIME_LIMIT = 600
SIZE_LIMIT = 2 * 2**30
ALL_REFS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
# An archive must be the commit's own bytes, whatever the repository's attributes or the user's config say.
ATTRIBUTES = "* -text -eol -ident -filter -working-tree-encoding -export-ignore -export-subst\n"
SETTINGS = ("core.hooksPath=/dev/null", "tar.umask=022", "http.lowSpeedLimit=1", "http.lowSpeedTime=60", "gc.auto=0")


# What a stranger on this machine needs too, to get out of its network.
NETWORK_SETTINGS = ("proxy", "proxyauthmethod", "sslcainfo", "sslcapath", "sslverify", "sslbackend", "version")
NETWORK_VARIABLES = re.compile(
    r"(?i)PATH|(https?|all|no)_proxy|(GIT_SSL_|SSL_CERT_|CURL_)(CA\w+|NO_VERIFY|FILE|DIR)|GIT_EXEC_PATH"
)
UNREACHABLE = re.compile(r"Could not resolve|Failed to connect|Couldn't connect|timed out|certificate (problem|verif)")


class Refused(StepFailed):
    """The source could not be fetched without the user's logins."""


class GitMirror(NamedTuple):
    folder: Path
    source: Git
    with_logins: bool


def resolve(source: Git, *, with_logins: bool) -> str:
    """Returns the commit that the ref, or the remote's HEAD, points to now."""
    with _mirror(source, with_logins) as mirror:
        if source.ref is None:
            candidates = ["refs/pibox/head"]
            _fetch(mirror, "+HEAD:refs/pibox/head")
        else:
            candidates = [f"refs/tags/{source.ref}", f"refs/heads/{source.ref}"]
            candidates += [source.ref] if re.fullmatch(r"[0-9a-f]{7,64}|refs/(heads|tags)/.+", source.ref) else []
            _fetch(mirror, *ALL_REFS)
        for candidate in candidates:
            if commit := _commit(mirror, candidate):
                return commit
    raise StepFailed(
        "unknown-ref",
        f"{source.url} has no branch, tag or commit {source.ref}.",
        f"To list them, run: git ls-remote {source.url}",
    )


def archive(source: Git, commit: str, *, with_logins: bool) -> IO[bytes]:
    """Returns a temporary tar file."""
    file = tempfile.TemporaryFile()  # noqa: SIM115
    with _mirror(source, with_logins) as mirror:
        if not _commit(mirror, commit):
            _fetch(mirror, *ALL_REFS)
        if not _commit(mirror, commit):  # no branch holds it any more, but the server may
            _ask_remote(mirror, ["fetch"], commit)
        done = _git(mirror, "archive", "--format=tar", "--prefix=package/", commit, check=False, stdout=file)
    if done.status:
        message = f"{source.url} no longer has the locked commit {commit}."
        raise StepFailed("unknown-ref", message, f"To pin the current commit, run: {advise('lock', '--update')}")
    if size_of(file) > SIZE_LIMIT:
        raise BadInput("config", f"{source.url} is over the limit of 2 GiB for a git source.", unchanged=True)
    return file


@contextmanager
def _mirror(source: Git, with_logins: bool) -> Iterator[GitMirror]:
    """All projects share the mirrors. So what was fetched with a login is kept apart."""
    with_logins = with_logins or bool(source.local_path)  # whose path is approved
    name = hashlib.sha256(source.url.encode()).hexdigest()[:24] + ("" if with_logins else "-public")
    mirror = GitMirror(cache_folder() / "git" / name, source, with_logins)
    with flock(mirror.folder.with_suffix(".lock"), source.url):
        if not (mirror.folder / "info/attributes").exists():
            _create(mirror)
        yield mirror


def _create(mirror: GitMirror, *options: str) -> None:
    """Starts the mirror afresh. The attributes file marks a complete mirror, so it goes first and comes last."""
    (mirror.folder / "info/attributes").unlink(missing_ok=True)
    shutil.rmtree(mirror.folder, ignore_errors=True)
    (mirror.folder / "info").mkdir(parents=True, exist_ok=True)
    _git(mirror, "init", "--bare", "--template=", *options)
    (mirror.folder / "info/attributes").write_text(ATTRIBUTES)


def _commit(mirror: GitMirror, name: str) -> str:
    return _git(mirror, "rev-parse", "--verify", "--quiet", f"{name}^{{commit}}", check=False).text


def _fetch(mirror: GitMirror, *refspecs: str) -> None:
    url, fetch = mirror.source.url, ["fetch", "--quiet", "--prune", "--no-tags"]
    log.info("Fetching %s", url)
    done = _ask_remote(mirror, fetch, *refspecs)
    if done.status and re.search(r"sha-?256", done.stderr_tail, re.I) and (wanted := _other_format(mirror)):
        _create(mirror, f"--object-format={wanted}")
        done = _ask_remote(mirror, fetch, *refspecs)
    if done.status:
        kind = StepFailed if mirror.with_logins or UNREACHABLE.search(done.stderr_tail) else Refused
        raise kind(
            "git", f"git could not fetch {url}: {done.stderr_tail}", f"See whether this works: git ls-remote {url}"
        )


def _other_format(mirror: GitMirror) -> str | None:
    """Returns the hash that names the remote's objects, if the mirror uses another. git cannot fetch across the two."""
    first_name = _ask_remote(mirror, ["ls-remote"]).text.partition("\t")[0]
    remotes = {40: "sha1", 64: "sha256"}.get(len(first_name))
    return remotes if remotes != _git(mirror, "rev-parse", "--show-object-format").text else None


def _ask_remote(mirror: GitMirror, command: list[str], *refs: str) -> process.Done:
    """Without logins, git gets none of the user's config, home or variables, apart from the way to the server."""
    if mirror.with_logins:
        return _git(mirror, *command, "--", mirror.source.url, *refs, check=False)
    url = _git(mirror, "ls-remote", "--get-url", "--", mirror.source.url).text  # the user may have a mirror for it
    if not re.match(r"(https?|git)://[^/@]+/", url):
        raise Refused("git", f"Your git fetches {mirror.source.url} over ssh, from a folder or with a token.")
    listed = _git(mirror, "config", "-z", "--type=path", "--get-urlmatch", "http", url, check=False).stdout
    settings = (os.fsdecode(each).partition("\n") for each in listed.split(b"\0"))
    kept = [(key, value) for key, _, value in settings if key.removeprefix("http.") in NETWORK_SETTINGS]
    environment = {name: value for name, value in os.environ.items() if NETWORK_VARIABLES.fullmatch(name)}
    environment |= {"HOME": str(mirror.folder), "GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_COUNT": str(len(kept))}
    for number, (key, value) in enumerate(kept):  # a proxy may have a password
        environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return _git(mirror, *command, "--", url, *refs, check=False, environment=environment)


def _git(
    mirror: GitMirror,
    *arguments: str,
    check: bool = True,
    stdout: IO[bytes] | None = None,
    environment: Mapping[str, str] = os.environ,
) -> process.Done:
    environment = {**environment, "GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "https:http:ssh:git:file"}
    settings = (part for setting in SETTINGS for part in ("-c", setting))
    command = ["git", f"--git-dir={mirror.folder}", *settings, *arguments]
    try:
        return process.run(
            command, cwd=mirror.folder, env=environment, timeout=TIME_LIMIT, check=check, code="git", stdout=stdout
        )
    except FileNotFoundError:
        raise StepFailed("git", "A git source needs `git` on this machine.", local_install_hint("git")) from None
