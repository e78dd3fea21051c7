"""Which of git's settings and hooks the agent may not choose for the host."""

from __future__ import annotations

import re
from collections.abc import Collection

RUNS = re.compile(
    r"""(?xs)
    core\.(fsmonitor|hookspath|askpass|gitproxy)
  | (alias|pager|include|includeif|hook|instaweb|sendemail|protocol|tig)\..*
  | (credential|diff|difftool|merge|mergetool|filter|gpg|trailer|browser|man|guitool|tar|remote|uploadpack)\.(.*\.)?
    (external|path|textconv|driver|clean|smudge|process|uploadpack|receivepack|vcs|tool|guitool)
  | interactive\.difffilter | init\.templatedir | (web|help)\.browser | man\.viewer | imap\.tunnel
  | lfs\.(customtransfer\..*\.(path|args)|extension\..*\.(clean|smudge)|(.*\.)?standalonetransferagent)
  # Tools that are built on git name their settings in the same way.
  | .*(command|cmd|program|hook|hooks|helper|pager|editor|shell)
  # These would show the user's token to another server, or have git read or write a file of the agent's choice.
  | http\.(.*\.)?(proxy|sslverify|sslcainfo|sslcapath|cookiefile|curloptresolve) | remote\..*\.proxy
  | commit\.template | format\.(outputdirectory|signaturefile) | lfs\.storage
"""
)
RUNS_BY_VALUE = re.compile(r"(?s)submodule\..*\.update\n!|url\.[^\n]*::|[^\n]*url\n[\w+.-]+::")
HARMLESS = re.compile(
    r"""(?x) (core\.fsmonitor|pager\.[^\n]*) \n (true|false) | credential\.([^\n]*\.)?helper \n
  | core\.hookspath \n /dev/null
  | filter\.lfs\.(clean|smudge|process) \n git-lfs\ (clean|smudge|filter-process) (\ --skip)? (\ --\ %f)?"""
)
LOCAL_PATH = re.compile(r"file:|[^:]*(/|\Z)")  # git takes an address for a path unless a colon comes before any slash
NAMES_A_REMOTE = re.compile(r"(?s)remote\.pushdefault|branch\..*\.(remote|pushremote)")
# What Git LFS installs by itself. Without it, a push would leave the large files behind.
LFS_HOOK = re.compile(
    rb"""#!/bin/sh\ncommand -v git-lfs >/dev/null 2>&1 \|\| """
    rb"""\{ (echo|printf) >&2 ("(?:[^"$`\\\n]|\\n)*" ?)+; exit 2; \}\n"""
    rb"""git lfs [a-z-]+ "\$@"\n?"""
)


def runs_a_program(key: str, value: str) -> bool:
    both = f"{key}\n{value}"
    return bool((RUNS.fullmatch(key) or RUNS_BY_VALUE.match(both)) and not HARMLESS.fullmatch(both))


def names_a_local_repository(key: str, value: str, remotes: Collection[str]) -> bool:
    """A push to a path runs the hooks of the repository there, on this machine."""
    if re.fullmatch(r"(?s)remote\..*\.(url|pushurl)", key):
        return bool(LOCAL_PATH.match(value))
    if rewrite := re.fullmatch(r"(?s)url\.(.*)\.(insteadof|pushinsteadof)", key):
        return bool(LOCAL_PATH.match(rewrite[1]))
    if NAMES_A_REMOTE.fullmatch(key):
        return value not in (".", *remotes) and not is_plain_name(value) and bool(LOCAL_PATH.match(value))
    return False


def is_notable(key: str, value: str, remotes: Collection[str]) -> bool:
    """Whether a setting is risky, or may become so when a folder changes."""
    names_a_folder = key == "core.worktree" or (bool(NAMES_A_REMOTE.fullmatch(key)) and value not in remotes)
    return names_a_folder or runs_a_program(key, value) or names_a_local_repository(key, value, remotes)


def is_plain_name(remote: str) -> bool:
    """git takes the name of a remote that has no address for a folder at the top of the working tree."""
    return bool(re.fullmatch(r"\w[\w.-]*", remote))
