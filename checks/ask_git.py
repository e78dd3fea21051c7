"""Runs in a box's workspace, and prints a sentence for each thing that git needs there and the box lacks.

Standard library of Python 3.9 only. The answer is JSON, with a list for each topic that applies. `pibox up` shows the
same sentences as notes. It changes nothing, and runs no hook or filter.
"""

from __future__ import annotations

import glob
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import suppress

TIME_LIMIT = 20
SHOWN = 10  # sentences for each topic
STAND_INS = "/opt/pibox/git-hooks"  # these run the repository's own hooks, and upload LFS objects
HOOKS = r"(pre|post)-[a-z-]+|(applypatch|commit|prepare-commit)-msg|reference-transaction"
# After one of these, it takes a shell to know what a script runs.
NOT_PLAIN = r"""(?x) (\.|source|eval|cd|exit|if|case|for|while|until|function|command|type|which|hash)(\s|$)
    | [({] | .*(<<|PATH=|\(\)|\\$|\|\|)"""
Config = dict[str, str]


def run(*command: str) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "LC_ALL": "C"}
    return subprocess.run(
        command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=environment, timeout=TIME_LIMIT
    )


def git(*arguments: str) -> subprocess.CompletedProcess[str]:
    return run("git", "-c", "core.fsmonitor=false", *arguments)


def text_of(path: str) -> str:
    """Returns the start of a file, or nothing if there is no file to read."""
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read(2**18)


def is_true(value: str) -> bool:
    return value.lower() not in ("false", "no", "off", "0", "")


def why_unopened(error: str) -> str:
    named = text_of(".git").removeprefix("gitdir: ").strip()
    if named and not os.path.exists(named):
        repair = "git worktree repair" if "/worktrees/" in named else 'git config core.worktree "$PWD"'
        return (
            f"git does not work in the box, which lacks the git folder {named}. If that is this project's own git "
            f"folder, run this in the project's folder, outside the box: {repair}"
        )
    said = " ".join(error.split())
    if "repository extension" in said:
        version = git("--version").stdout.strip().replace(" version", "")
        return (
            f'The box\'s {version} is too old for this repository: "{said}". Add git = "*" to [tools] in pibox.toml, '
            "which gives the box a newer git."
        )
    return f"git does not work in the box: {said}"


def missing_objects(common: str) -> list[str]:
    """A clone that was made with --reference or --shared borrows objects from another folder."""
    modules = [common]
    for folder in modules:
        below = f"{folder}/modules" if os.path.exists(f"{folder}/HEAD") else folder
        modules += [each for each in glob.glob(f"{glob.escape(below)}/*") if not os.path.islink(each)]
    stores, found = [f"{folder}/objects" for folder in modules], []
    for store in stores:
        for line in text_of(f"{store}/info/alternates").splitlines():
            lender = os.path.normpath(os.path.join(store, line))
            if not line or line.startswith("#") or lender in stores:
                continue
            if os.path.isdir(lender):
                stores.append(lender)
            else:
                found.append(
                    f"The repository borrows objects from {lender}, which the box lacks, so git cannot read them. "
                    f"Outside the box, run `git repack -a -d` and then delete {store}/info/alternates. Or mount that "
                    "folder read-only at the same path, with box.mounts."
                )
    return found


def filters_in_use(common: str, config: Config) -> list[str]:
    def named_in(*files: str) -> list[str]:
        return [name for file in files for name in re.findall(r"(?m)^[ \t]*[^#\s].*\sfilter=(\S+)", text_of(file))]

    nested = git("ls-files", "-z", "--", "*/.gitattributes").stdout.split("\0")
    names = named_in(".gitattributes", f"{common}/info/attributes", *nested)
    for name in set(named_in(os.path.expanduser(config.get("core.attributesfile", "")))):  # these are for any project
        if git("ls-files", "--cached", "--others", "--exclude-standard", "--", f":(attr:filter={name})").stdout:
            names.append(name)
    return list(dict.fromkeys(names))


def missing_filters(names: list[str], config: Config) -> list[str]:
    found = []
    for name in names:
        command = config.get(f"filter.{name}.process") or config.get(f"filter.{name}.clean")
        program = missing_in_script(command) if command else None
        if command and not program:
            continue
        lack = f"needs {program}, which the box lacks" if program else "is not set up in the box"
        is_required = is_true(config.get(f"filter.{name}.required", ""))
        effect = "refuses to add the files that use it" if is_required else "commits the files that use it unfiltered"
        found.append(
            f"The git filter {name} {lack}, so git there {effect}. Set the filter up in the box, or commit those "
            "files outside the box."
        )
    return found


def lfs_left_out(hooks: str, config: Config) -> list[str]:
    scripts = [f"{hooks}/pre-push", f"{hooks}/pre-push.legacy", f"{hooks}/../pre-push"]  # git's, pre-commit's, husky's
    if any(re.search(r"git[ -]lfs|lefthook", text_of(script)) for script in scripts):
        return []
    if config.get("core.hookspath", STAND_INS) != STAND_INS:
        if not os.path.lexists(scripts[0]) and os.access(hooks, os.W_OK):  # Git LFS installs its hook by itself
            return []
        return [
            f"The pre-push hook in {hooks} does not run Git LFS, so `git push` leaves out the content of LFS files. "
            'Add this line to that hook: git lfs pre-push "$@"'
        ]
    return [
        "The repository has no pre-push hook for Git LFS. A push from the box uploads LFS files anyway, but a push "
        "from outside the box may leave them out. Run `git lfs install` outside the box."
    ]


def broken_hooks(hooks: str, config: Config) -> list[str]:
    if config.get("core.hookspath", STAND_INS) not in (STAND_INS, os.devnull) and not os.path.isdir(hooks):
        return [
            f"core.hooksPath names {hooks}, which the box lacks, so git runs no hooks there. Create that folder in "
            "the workspace, or mount it with box.mounts."
        ]
    found = []
    for path in sorted(glob.glob(f"{glob.escape(hooks)}/*")):
        name = os.path.basename(path)
        if re.fullmatch(HOOKS, name) and (missing := missing_for_hook(path)):
            found.append(
                f"The git hook {name} cannot run in the box, which lacks {missing}. Add that to the box with [tools], "
                "image.apt or box.on_create."
            )
    return found


def missing_for_hook(path: str) -> str | None:
    if not os.path.exists(path):
        return os.path.realpath(path)
    if not os.access(path, os.X_OK):
        return None
    text = text_of(path)
    first_line = text.partition("\n")[0] if text.startswith("#!") else "#!/bin/sh"
    words = [word for word in first_line[2:].split() if not re.match(r"-|\w+=", word)] or ["/bin/sh"]
    interpreter = words[1] if words[0].endswith("/env") and words[1:] else words[0]
    if not shutil.which(interpreter):
        return interpreter
    if python := re.search(r"(?m)^INSTALL_PYTHON=['\"]?(.*?)['\"]?$", text):  # `pre-commit install` wrote this hook
        has_module = shutil.which(python[1]) and not run(python[1], "-c", "import pre_commit").returncode
        return None if has_module or (shutil.which("pre-commit") and not shutil.which(python[1])) else "pre-commit"
    if "call_lefthook" in text:
        return None if shutil.which("lefthook") or glob.glob("node_modules/.bin/lefthook") else "lefthook"
    return missing_in_script(text) if re.fullmatch(r"(.*/)?(ba|da|z)?sh", interpreter) else None


def missing_in_script(script: str) -> str | None:
    """Returns a missing program among the plain commands at the start of a shell script."""
    with suppress(ValueError):  # a quote that spans lines
        for line in map(str.strip, script.splitlines()[:100]):
            words = [word for word in shlex.split(line, comments=True) if word != "exec"]
            if words and re.match(NOT_PLAIN, line):
                break
            is_program = words and re.fullmatch(r"[\w./][\w./ +@-]*", words[0]) and not shutil.which(words[0])
            if is_program and run("bash", "-c", 'command -v -- "$0"', words[0]).returncode:
                return words[0]
    return None


def why_unsigned(config: Config) -> list[str]:
    if not is_true(config.get("commit.gpgsign", "")):
        reason = config.get("pibox.unsigned") if "commit.gpgsign" not in config else None
        return [f"Commits and tags in the box are not signed, because {reason}"] if reason else []
    start, key = "git in the box cannot commit, because it must sign", config.get("user.signingkey", "")
    if config.get("gpg.format") != "ssh":
        if shutil.which(config.get("gpg.program", "gpg")) and os.path.isdir(os.path.expanduser("~/.gnupg")):
            return []
        return [f'{start} and has no key. A box signs with an SSH key: set gpg.format to ssh, and ssh.keys to "agent".']
    if not shutil.which(program := config.get("gpg.ssh.program", "ssh-keygen")):
        return [f"{start} with {program}, which the box lacks. Move gpg.ssh.program to your global git config."]
    if key.endswith(".pub") and not os.path.exists(os.path.expanduser(key.removesuffix(".pub"))):
        key = f"key::{public}" if (public := text_of(os.path.expanduser(key))) else key
    if not key.startswith(("key::", "ssh-")):
        if os.path.isfile(os.path.expanduser(key)) or (not key and "gpg.ssh.defaultkeycommand" in config):
            return []
        return [f"{start} and lacks the key's file. Set user.signingKey to key:: followed by the public key itself."]
    if not os.environ.get("SSH_AUTH_SOCK"):
        return [f'{start} and has no SSH agent. Set ssh.keys to "agent", and recreate the box.']
    if " ".join(key.removeprefix("key::").split()[:2]) not in run("ssh-add", "-L").stdout:
        return [f"{start} with a key that your SSH agent does not offer. Add it with `ssh-add` outside the box."]
    return []


def ask() -> dict[str, list[str]]:
    if not os.path.lexists(".git"):
        return {}
    opened = git("rev-parse", "--git-common-dir")
    if opened.returncode:
        is_empty = os.path.isdir(".git") and not os.listdir(".git")  # such a folder only marks the top of a project
        return {} if is_empty else {"repository": [why_unopened(opened.stderr)]}
    common = os.path.abspath(opened.stdout.rstrip("\n"))
    entries = (entry.partition("\n") for entry in git("config", "--list", "-z").stdout.split("\0"))
    config = {key: value if has_value else "true" for key, has_value, value in entries}
    hooks = os.path.expanduser(config.get("core.hookspath", STAND_INS))
    hooks = f"{common}/hooks" if hooks == STAND_INS else hooks
    filters = filters_in_use(common, config)
    answer = {"repository": missing_objects(common), "hooks": broken_hooks(hooks, config)}
    if filters:
        answer["filters"] = missing_filters(filters[:100], config)
    if "lfs" in filters:
        answer["lfs"] = lfs_left_out(hooks, config)
    if "commit.gpgsign" in config or "pibox.unsigned" in config:
        answer["signing"] = why_unsigned(config)
    return answer


if __name__ == "__main__":
    json.dump({topic: [each[:1000] for each in found[:SHOWN]] for topic, found in ask().items()}, sys.stdout)
