"""Looks at the workspace's git repository and at the user's own git settings. The fast path imports this module."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from pibox.core import inputs, process
from pibox.core.errors import StepFailed
from pibox.core.files import read_limited
from pibox.project.workspace import Workspace
from pibox.system.engine.objects import Mount
from pibox.system.machine import Machine

TIME_LIMIT = 20
MOUNT_LIMIT = 600
# The only program of the repository's that ls-files could start, its fsmonitor, is turned off.
LIST_FILES = """
cd "$1" && which=$2 && shift 2 || exit 0
export LC_ALL=C GIT_ALLOW_PROTOCOL=none
exec 3>&1
error=$(git -c core.fsmonitor=false -c 'safe.directory=*' --literal-pathspecs \\
    ls-files -z $which -- "$@" 2>&1 >&3)
status=$?
case $status:$error in
0:* | 1:* | 127:*) exit 0 ;; # a machine without git gives 127, and a Mac without it gives 1
*[Nn]"ot a git repository"* | *"invalid gitfile format"*) # git also says this of a repository with a damaged HEAD
    git_folder=.git
    [ ! -f .git ] || git_folder=$(head -c 8192 .git | sed -n '1s/^gitdir: //p')
    [ -e "$git_folder/index" ] || exit 0
esac
echo "${error:-It exited with status $status.}" >&2
exit 1
"""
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


class GitMounts(NamedTuple):
    mounts: list[Mount]
    own: str | None  # its git folder
    common: str | None  # the one that its worktrees share
    settings: list[tuple[str, str]]  # that git in the box needs
    notes: list[str]
    without_lfs_hook: list[str]  # the git folders whose pre-push hook does not run Git LFS

    @property
    def is_there(self) -> bool:
        """Whether the workspace has a .git, even one that cannot be used."""
        return bool(self.own or self.notes)


NO_REPOSITORY = GitMounts([], None, None, [], [], [])


def records(there: Machine, folder: str, mode: str) -> list[tuple[str, str]]:
    """Runs git.sh, and returns its records."""
    if not there.host and not os.path.lexists(f"{folder}/.git"):
        return []
    script = Path(__file__).with_suffix(".sh").read_bytes()
    try:
        done = there.run(["sh", "-s", mode, folder], stdin=script, timeout=TIME_LIMIT, check=False)
        found = os.fsdecode(done.stdout).split("\0")
    except process.TimedOut:
        found = []
    if found[-2:] != [" end\n", ""]:
        raise StepFailed(
            "git", f"{folder}/.git could not be read.", "Inspect that folder and its config before you run git in it."
        )
    return [record.partition("\n")[::2] for record in found[:-2]]


def look(workspace: Workspace, *, prepare: bool = False) -> GitMounts:
    output = (
        records(workspace.machine, str(workspace.folder), "prepare")
        if prepare
        else inputs.read_on(workspace.machine, records, str(workspace.folder), "look")
    )
    mounts = [
        Mount("bind", path, path, kind == " ro")
        for kind, path in output
        if kind in (" rw", " ro") and path.isprintable()
    ]
    if len(mounts) > MOUNT_LIMIT:
        raise StepFailed("git", f"{workspace.folder} has too many submodules: they need over {MOUNT_LIMIT} mounts.")
    settings = [
        ("safe.directory", path) for kind, path in [(" safe", str(workspace.folder)), *output] if kind == " safe"
    ]
    if " foreign" in dict(output):  # gc would write to their reflogs
        settings += [("gc.reflogExpire", "never"), ("gc.reflogExpireUnreachable", "never")]
    notes = [
        f"{path} is not a plain folder, so the box can write git's hooks." for kind, path in output if kind == " open"
    ]
    if " stranger" in dict(output):
        notes.append(
            ".git points to a repository that does not point back to this folder, so that repository is not mounted."
        )
    without_lfs_hook = [path for kind, path in output if kind == " no-lfs" and path.isprintable()]
    return GitMounts(mounts, dict(output).get(" own"), dict(output).get(" common"), settings, notes, without_lfs_hook)


def tracked(workspace: Workspace, paths: list[str], *, ignore_failure: bool = False) -> list[str]:
    """Returns the files at or below these paths that git tracks. It raises if git fails on a repository."""
    files, failure = inputs.read_on(workspace.machine, _listed, str(workspace.folder), "--recurse-submodules", paths)
    if failure and not ignore_failure:
        message = f"git could not be asked whether it tracks {', '.join(paths)} in {workspace.folder}: {failure}"
        hint = (
            "Inspect .git and its config, and repair the repository until `git ls-files` works. To rebuild a damaged "
            "index, delete the file and run `git reset`."
        )
        raise StepFailed("git", message, hint)
    return files


def all_tracked(workspace: Workspace) -> list[str]:
    """Unlike `tracked`, this is no input of `up`, which would otherwise run again after each `git add`."""
    return _listed(workspace.machine, str(workspace.folder), "--recurse-submodules", [])[0]


def ignored(workspace: Workspace) -> list[str]:
    """Returns the files that git ignores. A folder that it ignores as a whole has a slash at its end."""
    return _listed(workspace.machine, str(workspace.folder), "--others --ignored --exclude-standard --directory", [])[0]


def _listed(there: Machine, folder: str, options: str, paths: list[str]) -> tuple[list[str], str | None]:
    """Returns the files, and the reason if git failed."""
    command = ["sh", "-c", memory_limit(1024) + LIST_FILES, "sh", folder, options, *paths]
    try:
        done = there.run(command, timeout=TIME_LIMIT, check=False)
    except process.TimedOut:
        return [], f"It did not answer in {TIME_LIMIT} s."
    return os.fsdecode(done.stdout).split("\0")[:-1], done.stderr_tail if done.status else None


def memory_limit(mebibytes: int) -> str:
    """Returns a line of sh that keeps git from loading a huge file. macOS enforces only the limit on one allocation."""
    return f"ulimit -d {mebibytes * 1024} 2>/dev/null; export GIT_ALLOC_LIMIT={mebibytes // 2}m\n"


def ignore_rule(path: str) -> str:
    """Returns the line of a gitignore that matches just this path."""
    return "/" + re.sub(r"[\\\[ *?]", r"\\\g<0>", path)


def private_rule(entry: str) -> str:
    """The same for an entry of box.private, whose wildcards are git's."""
    return "/" + re.sub(r"[\\\[ ]", r"\\\g<0>", entry)


class GitSetting(NamedTuple):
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


def settings_in(folder: Path) -> tuple[list[GitSetting], str]:
    """Returns the settings that hold in this folder, in git's order, and the reason if git could not list them."""
    found, failure = inputs.read(_settings, str(folder))
    # The agent can break the repository's config, and git then lists nothing. The user's own settings still count.
    return inputs.read(_settings, "/") if failure else (found, failure)


def _settings(folder: str) -> tuple[list[GitSetting], str]:
    keys = "|".join([*(key.replace(".", r"\.") for key in DATA_KEYS), OTHER_KEYS])
    ask = ["-C", folder, "config", "--show-scope", "--show-origin", "-z", "--get-regexp", f"^({keys})$"]
    command = ["sh", "-c", memory_limit(128) + 'exec git "$@"', "sh", *ask]
    try:
        done = process.run(command, cwd="/", timeout=TIME_LIMIT, check=False)
    except process.TimedOut:
        return [], f"It did not answer in {TIME_LIMIT} s."
    if done.status not in (0, 1, 127):  # 1 means that nothing is set, and 127 that there is no git
        return [], done.stderr_tail.partition("\n")[0] or f"It exited with status {done.status}."
    words, found = done.stdout.decode("utf-8", "replace").split("\0"), []
    for scope, origin, entry in zip(words[::3], words[1::3], words[2::3], strict=False):
        key, has_value, value = entry.partition("\n")
        is_users = scope in ("global", "system")
        found.append(GitSetting(key, value if has_value else "true", origin.removeprefix("file:"), is_users))
    return found, ""


def config_files(folder: Path) -> list[str]:
    """Returns the real paths of the user's own configs, and of the files that those may include."""
    includes = (each for each in settings_in(folder)[0] if each.is_users and each.key.startswith("include"))
    included = [os.path.join(os.path.dirname(each.file), os.path.expanduser(each.value)) for each in includes]
    own = [inputs.variable("GIT_CONFIG_GLOBAL") or "~/.gitconfig", default_file("config").value]
    return sorted({str(inputs.real_path(os.path.expanduser(path))) for path in (*own, *included)})


def default_file(name: str) -> GitSetting:
    """Returns the file that git reads when no setting names one, such as ~/.config/git/ignore."""
    return GitSetting("", f"{inputs.variable('XDG_CONFIG_HOME') or '~/.config'}/git/{name}", "", True)


def named_file(setting: GitSetting, reach: Reach) -> bytes:
    """Returns the content of the file that a setting names. As for git, a missing file is an empty one.

    Through a config file or a link that it can write, the agent could choose any file of this machine, and would then
    find it in the box. So such a choice counts only for a file that the box sees anyway.
    """
    path = reach.workspace / os.path.expanduser(setting.value)
    if not (setting.value and os.path.isfile(inputs.watch(path))):
        return b""
    real = Path(os.path.realpath(path))
    is_covered = _leads_through(path, reach.covered) or _leads_through(real, reach.covered)
    is_seen = real.is_relative_to(reach.workspace) and not is_covered
    if not is_seen and setting.file and _leads_through(Path(setting.file), reach.writable):
        raise NotCopied("the box can write the config file that names it")
    if not is_seen and _leads_through(path, reach.writable):
        raise NotCopied("its path leads through a folder that the box can write")
    try:
        return read_limited(real, 1, "git", is_real=True) or b""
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
