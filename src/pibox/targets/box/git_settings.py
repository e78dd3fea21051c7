"""The git settings of a box: those of the user's that are data, and those that the box's mounts call for."""

import hashlib
import re
from pathlib import Path
from typing import Any, NamedTuple

from pibox.core.errors import BadInput
from pibox.project.approved import ApprovedProject
from pibox.project.config.entries import parse_mount
from pibox.targets.box import git
from pibox.targets.box.git import GitSetting, Reach
from pibox.targets.box.mounts import MountPlan
from pibox.targets.box.seal import git_settings_for
from pibox_entry import git_files
from pibox_entry.guard.config_text import as_config
from pibox_entry.guard.plan import IN_THE_BOX

# A variable holds 128 KiB, and so does the whole command that creates a container on a host.
SETTINGS_LIMIT = 8 * 2**10
FILES_LIMIT = 64 * 2**10
FILTER_LIMIT = 50
# The settings whose file is copied, each with the name of the file that git reads by default.
COPIED = {
    "core.excludesfile": "ignore",
    "core.attributesfile": "attributes",
    "commit.template": None,
    "gpg.ssh.allowedsignersfile": None,
}
NAME_IN_BOX = {
    "core.excludesfile": "gitignore",
    "core.attributesfile": "gitattributes",
    "commit.template": "gitmessage",
    "gpg.ssh.allowedsignersfile": "gitsigners",
    "user.signingkey": "gitkey.pub",
}
LFS_HOOKS = "/opt/pibox/git-hooks/config"
SWITCHES = ("commit.gpgsign", "tag.gpgsign", "tag.forcesignannotated")
PUBLIC_KEY = r"(ssh|ecdsa|sk)-[\w@.-]+ AAAA[A-Za-z0-9+/]+=*"


class GitSettings(NamedTuple):
    settings: dict[str, str]
    files: dict[str, bytes]  # by the setting that names each
    notes: list[str]
    variables: dict[str, str]  # all of it, in the form that pibox_entry.git_files reads

    @property
    def for_checks(self) -> dict[str, Any]:
        digests = {key: hashlib.sha256(content).hexdigest() for key, content in self.files.items()}
        return {"settings": self.settings, "files": digests, "notes": self.notes}


def for_box(project: ApprovedProject, mount_plan: MountPlan) -> GitSettings:
    found, failure = git.settings_in(project.workspace.root)
    users, reach = {each.key: each for each in found if each.is_users}, _reach(project, mount_plan)
    settings = {key: users[key].value for key in git.DATA_KEYS if key in users}
    if settings.get("merge.conflictstyle") == "zdiff3":  # with it, the git of Ubuntu 22.04 cannot even check out
        settings["merge.conflictstyle"] = "diff3"
    if len(as_config(list(settings.items())).encode()) > SETTINGS_LIMIT:
        message = "The git settings that pibox copies into a box are over the limit of 8 KiB."
        raise BadInput("git", message, "Shorten the longest values in `git config --global --list`.")
    signing, public_key = _signing(users, reach, has_agent=project.ssh.keys == "agent")
    settings |= signing | _required_filters(found)
    files, notes = _files(users, reach)
    if public_key:
        files["user.signingkey"] = f"{public_key}\n".encode()
    if excludes := mount_plan.git_excludes:  # last, so that no pattern of the user's takes them back
        files["core.excludesfile"] = files.get("core.excludesfile", b"") + f"\n{excludes}\n".encode()
    settings |= {key: f"{git_files.FOLDER}/{NAME_IN_BOX[key]}" for key in files}
    if failure:
        notes.append(f"The box has none of your git settings, because git could not list them: {failure}")
    if "core.hookspath" in users:
        notes.append(f"Your global git hooks in {users['core.hookspath'].value} do not run in the box.")
    remotes = [each.value for each in found if each.key.startswith(("remote.", "submodule."))]
    entries = [*settings.items(), *git_settings_for(project.config, remotes)]
    return GitSettings(dict(entries), files, notes, _variables(entries, files, mount_plan))


def _reach(project: ApprovedProject, mount_plan: MountPlan) -> Reach:
    root = project.workspace.root
    writable = [root]  # also with --host, since a box on this machine may have the same workspace
    if not project.workspace.remote:
        granted = (each for each in map(parse_mount, project.config.box.mounts) if not each.is_volume)
        writable += [project.path_there(each.source) for each in granted if not each.read_only]
        writable += [Path(each.source) for each in mount_plan.repository.mounts] + [project.workspace.folder]
    return Reach(root, writable, [root / path for path in (*mount_plan.hidden, *mount_plan.private)])


def _files(users: dict[str, GitSetting], reach: Reach) -> tuple[dict[str, bytes], list[str]]:
    """Returns the files that are not empty, and a note for each that is left out."""
    files, notes = {}, []
    for key, default in COPIED.items():
        setting = users.get(key) or (git.default_file(default) if default else None)
        if not setting:
            continue
        try:
            if content := git.named_file(setting, reach):
                files[key] = content
        except git.NotCopied as reason:
            notes.append(f"git in the box goes without your {key}, {setting.value}, because {reason}.")
    return files, notes


def _required_filters(found: list[GitSetting]) -> dict[str, str]:
    """Makes git refuse a file whose filter the box lacks. By default, git would commit that file unfiltered."""
    filters: dict[str, dict[str, str]] = {}
    for each in found:
        if match := re.fullmatch(r"filter\.(.{1,64})\.(\w+)", each.key):
            filters.setdefault(match[1], {})[match[2]] = each.value
    settings = {}
    for name, commands in list(filters.items())[:FILTER_LIMIT]:
        if name != "lfs" and (commands.get("clean") or commands.get("process")):  # the image sets up Git LFS
            settings[f"filter.{name}.required"] = "true"
            if not commands.get("process") and commands.get("smudge", "") in ("", "cat"):
                settings[f"filter.{name}.smudge"] = "cat"  # a required filter must work in both directions
    return settings


def _variables(settings: list[tuple[str, str]], files: dict[str, bytes], mount_plan: MountPlan) -> dict[str, str]:
    named = {NAME_IN_BOX[key]: content for key, content in files.items()}
    entries = [*settings, *mount_plan.repository.settings]
    if folders := mount_plan.repository.without_lfs_hook:
        named["gitlfs"] = as_config([each for folder in folders for each in _lfs_hook(folder)]).encode()
        entries.append(("include.path", f"{git_files.FOLDER}/gitlfs"))
    entries.append(("include.path", f"{IN_THE_BOX}/gitconfig"))  # what the guard has set aside
    packed = git_files.pack(named)
    if len(packed) > FILES_LIMIT:
        largest = max(files, key=lambda key: len(files[key]), default="")
        message = "The files that your git settings name are over the limit of 48 KiB after compression."
        raise BadInput("git", message, f"Shorten the largest of them, which is your {largest}.")
    return {"PIBOX_GITCONFIG": as_config(entries), "PIBOX_GITFILES": packed}


def _lfs_hook(git_folder: str) -> list[tuple[str, str]]:
    """Git LFS uploads from a hook, which it cannot install in a read-only folder. So the image has one.

    git skips an include that does not exist, and this path exists only once the repository has LFS objects.
    """
    objects = f"{git_folder}/lfs/objects"
    once_used = objects + "/.." * objects.count("/") + LFS_HOOKS
    pattern = re.sub(r"[\\*?\[]", r"\\\g<0>", git_folder)
    return [(f"includeIf.gitdir:{each}.path", once_used) for each in (pattern, f"{pattern}/worktrees/")]


class CannotSign(Exception):
    """The reason, and what the user can do."""


def _signing(users: dict[str, GitSetting], reach: Reach, *, has_agent: bool) -> tuple[dict[str, str], str | None]:
    """Returns the settings and the public key. If the box cannot sign, pibox.unsigned tells `up` and verify why."""
    switches = {key: users[key].value for key in SWITCHES if key in users}
    try:
        if "gpg.format" not in users or users["gpg.format"].value != "ssh":
            raise CannotSign("a box can sign only with an SSH key, and your gpg.format is not ssh.")
        if not has_agent:
            raise CannotSign('the box cannot use your SSH agent. To allow that, set ssh.keys to "agent".')
        key = _public_key(users.get("user.signingkey"), reach)
    except CannotSign as reason:
        signs = any(value.lower() not in ("false", "no", "off", "0", "") for value in switches.values())
        return {"pibox.unsigned": str(reason)} if signs else {}, None
    return {"gpg.format": "ssh", **switches}, key


def _public_key(setting: GitSetting | None, reach: Reach) -> str:
    if not setting:
        raise CannotSign("your global git config has no user.signingKey. Set it to the path of your public key.")
    if written_out := re.match(PUBLIC_KEY, setting.value.removeprefix("key::")):
        return written_out[0]
    # Any other file may be the private key.
    public_file = setting._replace(value=setting.value.removesuffix(".pub") + ".pub")
    try:
        found = re.match(PUBLIC_KEY, git.named_file(public_file, reach).decode("ascii", "replace"))
    except git.NotCopied as reason:
        raise CannotSign(f"pibox does not read the file in user.signingKey: {reason}.") from None
    if not found:
        raise CannotSign(
            "user.signingKey names no .pub file with a public key, and pibox never reads a private key. Save the "
            "public key next to the private one, under the same name with .pub added."
        )
    return found[0]
