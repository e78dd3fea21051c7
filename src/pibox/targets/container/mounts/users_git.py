"""Reads the user's own git settings on this machine, and the files that they name.

The fast path imports this module, so it must import nothing slow.
"""

import os
from pathlib import Path
from typing import NamedTuple

from pibox.core import inputs, process
from pibox.core.files import read_limited
from pibox.targets.container.mounts import git

# These go into a box as they are. None of them can name a program, a file or a credential.
DATA = {
    "user": "name email useconfigonly",
    "author": "name email",
    "committer": "name email",
    "core": "autocrlf eol safecrlf whitespace checkroundtripencoding quotepath",
    "apply": "whitespace ignorewhitespace",
    "i18n": "commitencoding logoutputencoding",
    "init": "defaultbranch",
    "branch": "autosetuprebase sort",
    "checkout": "defaultremote",
    "commit": "cleanup verbose",
    "diff": "algorithm renames renamelimit submodule",
    "fetch": "prune prunetags recursesubmodules",
    "merge": "ff log conflictstyle renormalize autostash",
    "pull": "rebase ff",
    "push": "default autosetupremote followtags recursesubmodules",
    "rebase": "autostash autosquash updaterefs",
    "rerere": "enabled autoupdate",
    "status": "showuntrackedfiles submodulesummary",
    "submodule": "recurse",
    "tag": "sort",
    "lfs": "fetchinclude fetchexclude concurrenttransfers locksverify",
}
DATA_KEYS = [f"{section}.{name}" for section, names in DATA.items() for name in names.split()]
# pibox looks at these, and decides what the box gets in their place.
OTHER_KEYS = (
    r"core\.(excludesfile|attributesfile|hookspath)|commit\.(template|gpgsign)|tag\.(gpgsign|forcesignannotated)"
    r"|user\.signingkey|gpg\.(format|ssh\.allowedsignersfile)|filter\..+\.(clean|smudge|process|required)"
    r"|include(if)?\..*|(remote|submodule)\..+\.(push)?url"
)
LINK_LIMIT = 40


class Setting(NamedTuple):
    key: str
    value: str
    file: str  # the config file that has it
    is_users: bool  # False for a setting of the repository, which the agent writes


class Reach(NamedTuple):
    """What the agent can reach on this machine."""

    workspace: Path
    writable: list[Path]
    covered: list[Path]  # the hidden and private paths in the workspace


class NotCopied(Exception):
    """Why a file that a setting names is not read."""


def settings_in(folder: Path) -> tuple[list[Setting], str]:
    """Returns the settings that hold in this folder, in git's order, and the reason if git could not list them."""
    found, failure = inputs.read(_settings, str(folder))
    # The agent can break the repository's config, and git then lists nothing. The user's own settings still count.
    return inputs.read(_settings, "/") if failure else (found, failure)


def _settings(folder: str) -> tuple[list[Setting], str]:
    keys = "|".join([*(key.replace(".", r"\.") for key in DATA_KEYS), OTHER_KEYS])
    ask = ["-C", folder, "config", "--show-scope", "--show-origin", "-z", "--get-regexp", f"^({keys})$"]
    command = ["sh", "-c", git.memory_limit(128) + 'exec git "$@"', "sh", *ask]
    try:
        done = process.run(command, cwd="/", timeout=git.TIME_LIMIT, check=False)
    except process.TimedOut:
        return [], f"It did not answer in {git.TIME_LIMIT} s."
    if done.status not in (0, 1, 127):  # 1 means that nothing is set, and 127 that there is no git
        return [], done.stderr_tail.partition("\n")[0] or f"It exited with status {done.status}."
    words, found = done.stdout.decode("utf-8", "replace").split("\0"), []
    for scope, origin, entry in zip(words[::3], words[1::3], words[2::3], strict=False):
        key, has_value, value = entry.partition("\n")
        is_users = scope in ("global", "system")
        found.append(Setting(key, value if has_value else "true", origin.removeprefix("file:"), is_users))
    return found, ""


def config_files(folder: Path) -> list[str]:
    """Returns the real paths of the user's own configs, and of the files that those may include."""
    includes = (each for each in settings_in(folder)[0] if each.is_users and each.key.startswith("include"))
    included = [os.path.join(os.path.dirname(each.file), os.path.expanduser(each.value)) for each in includes]
    own = [inputs.variable("GIT_CONFIG_GLOBAL") or "~/.gitconfig", default_file("config").value]
    return sorted({str(inputs.real_path(os.path.expanduser(path))) for path in (*own, *included)})


def default_file(name: str) -> Setting:
    """Returns the file that git reads when no setting names one, such as ~/.config/git/ignore."""
    return Setting("", f"{inputs.variable('XDG_CONFIG_HOME') or '~/.config'}/git/{name}", "", True)


def named_file(setting: Setting, reach: Reach) -> bytes:
    """Returns the content of the file that a setting names. As for git, a missing file is an empty one.

    Through a config file or a link that it can write, the agent could choose any file of this machine, and would then
    find it in the box. So such a choice counts only for a file that the box sees anyway.
    """
    path = reach.workspace / os.path.expanduser(setting.value)
    if not (setting.value and os.path.isfile(inputs.watch(path))):
        return b""
    is_seen = Path(os.path.realpath(path)).is_relative_to(reach.workspace) and not _leads_through(path, reach.covered)
    if not is_seen and setting.file and _leads_through(Path(setting.file), reach.writable):
        raise NotCopied("the box can write the config file that names it")
    if not is_seen and _leads_through(path, reach.writable):
        raise NotCopied("its path leads through a folder that the box can write")
    try:
        return read_limited(path, 1, "git") or b""
    except OSError as error:
        raise NotCopied(f"it cannot be read ({error.strerror})") from None


def _leads_through(path: Path, folders: list[Path]) -> bool:
    """Follows the path one name at a time, since a link may lead into one of the folders and out again."""
    here, names, links = Path("/"), list(path.parts), 0
    while names and links <= LINK_LIMIT:
        name = names.pop(0)
        step = here.parent if name == ".." else here / name
        if any(_is_same(step, folder) for folder in folders):
            return True
        if os.path.islink(step):
            names[:0] = Path(os.readlink(step)).parts
            links += 1
        else:
            here = step
    return False


def _is_same(path: Path, folder: Path) -> bool:
    """Compares inodes, because a disk may ignore case."""
    return os.path.exists(path) and os.path.exists(folder) and os.path.samefile(path, folder)
