"""Checks a package's files, its programs and its writable paths."""

from __future__ import annotations

import json
import posixpath
import shlex

import pytest
from testinfra.host import Host

from .expected import Package, advise, expected
from .probe_result import ProbeResult
from .verdicts import Say, fail, warn

PROGRAMS = r"""
while [ $# -gt 0 ]; do
    name=$1 file=$2; shift 2
    first=$(command -v "$name") && grep -qF "/${file##*/}" "$first" || echo "$name on PATH is not this package's."
    [ -f "$file" ] && [ -x "$file" ] || { echo "$file is not an executable file."; continue; }
    line=$(head -c 300 "$file" | sed -n '1s/^#! *//p')
    case $line in *"$(printf '\r')") echo "$file has Windows line ends, so it cannot start."; continue ;; esac
    needs=$(echo "$line" | awk '{ i = 1; if ($1 ~ /\/env$/) for (i = 2; $i ~ /^-|=/; i++); print $i }')
    [ -z "$needs" ] || command -v "$needs" >/dev/null || echo "$name needs $needs, which is not there."
done
"""
# The package may create a file that its source did not have, so the folder for that file must exist.
WRITABLE = """
root=$1; shift
for path; do
    [ ! -w "$root/$path" ] || continue
    case $path in */) ;; *) [ -e "$root/$path" ] || [ -e "$root/.pibox-shipped/$path" ] ||
        [ ! -w "$(dirname "$(readlink "$root/$path")")" ] || continue ;; esac
    echo "$path"
done
"""
# Lists files that are newer than the image's last step, or than the marker of a natively installed package.
WRITTEN = """
last=$1; shift
for root; do
    find -H "$root" '(' -name node_modules -o -name __pycache__ ')' -prune \
        -o -type f -newer "${last:-$root/../.done}" -print
done
"""
# Prints each of these modules that has native code to build or to download, and no result of that.
UNBUILT = r"""
root=$1; shift
for name; do
    if [ "$name" = "$own" ]; then  # which includes its workspaces
        find -H "$root" -name node_modules -prune -o -name package.json -print | sed 's,/[^/]*$,,'
    else
        find -H "$root" -path "*/node_modules/$name" -prune
    fi |
    while IFS= read -r folder; do
        [ -e "$folder/binding.gyp" ] ||
            grep -qsE '"(pre|post)?install".*(gyp|prebuild|cmake-js)' "$folder/package.json" || continue
        set -- "$folder" "$folder"-* "${folder%/*}/@$name"  # a build for each platform may be a package beside it
        [ -n "$(find -H "$@" -name '*.node' 2>/dev/null)" ] ||
            { [ "$name" = "$own" ] && [ "$folder" != "$root" ] && echo "${folder##*/}" || echo "$name"; }
    done
done
"""
# Prints each skill's folder that cannot be written, and has a package.json with a dependency that is not there.
UNINSTALLED = """
import json, os, sys
from pathlib import Path
for folder in map(Path, sys.argv[1:]):
    for file in [*folder.glob("package.json"), *folder.glob("*/package.json")]:
        try:
            names = list(json.loads(file.read_bytes())["dependencies"])
        except (OSError, ValueError, KeyError, TypeError):
            continue
        names = [name for name in names if not name.startswith(("@earendil-works/", "@mariozechner/"))]
        has_all = all(any((up / "node_modules" / name).exists() for up in file.parents) for name in names)
        if not (has_all or (os.getuid() and os.access(file.parent, os.W_OK))):
            print(file.parent)
"""


def check_built(unscripted: Package, host: Host, say: Say) -> None:
    """It only warns, because many a package does without a native module that it lacks."""
    words = shlex.join([unscripted.root, *unscripted.skipped_scripts])
    if unbuilt := host.run(f"own={shlex.quote(unscripted.name)}; set -- {words}\n{UNBUILT}").stdout.split():
        warn(
            f"Its native module {', '.join(dict.fromkeys(unbuilt))} was never built, so a tool that needs it fails. "
            "Set scripts = true for this package. If it has to be compiled, also run `pibox add apt:build-essential`."
        )
    say("no native module lacks its install script")


def check_skills(host: Host, probe_result: ProbeResult, say: Say) -> None:
    """Many a skill tells the agent to run `npm install` in its folder."""
    packages = [package for package in expected().packages if not package.dev]
    skills = [each["file"] for each in (probe_result.report or {}).get("skills", [])]
    if not (folders := sorted({posixpath.dirname(file) for file in skills for each in packages if each.owns(file)})):
        pytest.skip()
    closed = host.check_output(shlex.join([expected().python, "-IS", "-c", UNINSTALLED, *folders])).splitlines()
    advice = [
        f"A skill of {package.name} needs `npm install` in its own folder, which is read-only. To allow that, set: "
        f"writable = {json.dumps([*package.writable, *paths])}"
        for package in packages
        if (paths := [f"{posixpath.relpath(each, package.root)}/" for each in closed if package.owns(each)])
    ]
    if advice:
        warn(" ".join(advice))
    say("no skill lacks its dependencies")


def check_present(with_files: Package, host: Host, say: Say) -> None:
    repair = f"`{advise('uninstall')}`, then `{advise('setup')}`," if expected().native else f"`{advise('recreate')}`"
    repair = "" if with_files.dev else f"If the package's source is correct, {repair} repairs this."
    files = [] if with_files.register else with_files.expect.get("extensions", [])
    paths = [with_files.path, *(f"{with_files.path}/{file}" for file in files)]
    if absent := [path for path in paths if not host.file(path).exists]:
        fail(f"There is no {', '.join(absent)}. {repair}")
    pairs = [word for name, path in with_files.programs.items() for word in (name, f"{with_files.root}/{path}")]
    if faults := host.run(f"set -- {shlex.join(pairs)}\n{PROGRAMS}").stdout.splitlines():
        fail(" ".join([*faults, repair]))
    if closed := host.run(
        f"set -- {shlex.join([with_files.root, *with_files.writable])}\n{WRITABLE}"
    ).stdout.splitlines():
        fail(f"The package cannot write its {', '.join(closed)}. To create a missing path, run `{advise('up')}`.")
    say(
        ", ".join(
            [
                *(f"{name} is on PATH" for name in with_files.programs),
                *(f"{path} is writable" for path in with_files.writable),
            ]
        )
        or f"{with_files.path} is there"
    )


def check_unwritten(host: Host, probe_result: ProbeResult, say: Say) -> None:
    """Root and the user of a native install can write there. `probe_result` makes this wait for pi's writes."""
    packages = [package for package in expected().packages if not package.dev]
    words = ["" if expected().native else "/opt/pibox/baked-in-home", *(package.root for package in packages)]
    written = host.run(f"set -- {shlex.join(words)}\n{WRITTEN}").stdout.splitlines()
    advice = [
        f"{package.name} has written into its own folder, and a rebuild loses those files. To keep them, set: "
        "writable = " + json.dumps([*package.writable, *paths[:5]])
        for package in packages
        if (paths := [file.removeprefix(f"{package.root}/") for file in written if package.owns(file)])
    ]
    if advice:
        warn(" ".join(advice))
    say("no package has written into its own folder")
