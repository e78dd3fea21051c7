"""Checks a package's files, its programs and its writable paths."""

from __future__ import annotations

import json
import shlex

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
