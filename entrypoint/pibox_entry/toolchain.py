"""Installs one tool from conda-forge, in an environment of its own. A build runs this file as a script:

toolchain.py INPUTS PREFIX    INPUTS has pin.json, channel and micromamba.tar.gz
"""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

LAUNCHERS = ".pibox-bin"  # in the prefix. Only these go on PATH, so no library's program hides one of the system's
TIME_LIMIT = 3600
NOT_FROM_ACTIVATION = re.compile(r"(_?CONDA|MAMBA|LC)_.*|PATH|PS1|PWD|OLDPWD|SHLVL|_|HOME|TMPDIR|[^A-Z].*")
# Maven and Gradle bring a Java of their own, and would pass over the one from [tools].
THE_TOOLS_JAVA = [
    'java=$(readlink -f "$(command -v java)")',
    f'case $java in */{LAUNCHERS}/java) export JAVA_HOME="${{JAVA_HOME:-${{java%/*/java}}/lib/jvm}}" ;; esac',
]
# These lines go before those of `conda activate`, which then leave the variables alone.
CORRECTIONS = {
    # conda-forge's Go expects conda-forge's C compiler, and without that it cannot build even net/http.
    "go": [
        'export CC="${CC:-cc}" CXX="${CXX:-c++}"',
        'command -v "${CC%% *}" >/dev/null || export CGO_ENABLED="${CGO_ENABLED:-0}"',
    ],
    "maven": THE_TOOLS_JAVA,
    "gradle": THE_TOOLS_JAVA,
    # Gems would go into the tool's own folder, which the user cannot write.
    "ruby": ['export GEM_HOME="${GEM_HOME:-$HOME/.local/share/gem/pibox}"', 'PATH="$PATH:$GEM_HOME/bin"'],
}


class ToolError(Exception):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def install(pin: dict[str, Any], prefix: Path, channel: str, installer: str, certificates: str = "") -> None:
    """`pin` has the tool's `packages` with their hashes, and the `names` of those whose programs go on PATH."""
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=prefix.parent) as scratch:  # on the same disk, so that files are linked
        _run("unpack", ["tar", "-xzof", installer, "-C", scratch], os.environ.copy())
        micromamba = [f"{scratch}/bin/micromamba", "--no-rc", f"--root-prefix={scratch}/root"]
        lines = [f"{channel}/{file}#{digest}" for file, digest in pin["packages"].items()]
        Path(scratch, "packages.txt").write_text("\n".join(["@EXPLICIT", *lines, ""]))
        # With a home of its own, micromamba does not add the tool to the user's list of conda environments.
        variables = {name: value for name, value in os.environ.items() if not name.startswith(("CONDA", "MAMBA"))}
        variables |= {"HOME": scratch, "XDG_CACHE_HOME": scratch}
        create = ["create", "--yes", f"--prefix={prefix}", f"--file={scratch}/packages.txt"]
        _run("download", [*micromamba, *create, *([f"--ssl-verify={certificates}"] if certificates else [])], variables)
        activation = _activation([*micromamba, "run", f"--prefix={prefix}"], scratch)
    if pin["names"][0] == "ruby":
        _let_ruby_install_gems(prefix)
    _write_launchers(prefix, _programs(prefix, pin["names"]), [*CORRECTIONS.get(pin["names"][0], []), *activation])


def _let_ruby_install_gems(prefix: Path) -> None:
    """Its gemrc overrides GEM_HOME, and it would build a gem's C code with conda-forge's compiler."""
    (prefix / "etc/gemrc").unlink(missing_ok=True)
    for file in prefix.glob("lib/ruby/*/*/rbconfig.rb"):
        file.write_bytes(re.sub(rb"\w+-conda-linux-gnu-(?=[a-z])", b"", file.read_bytes()))


def _run(code: str, command: list[str], variables: dict[str, str]) -> str:
    try:
        done = subprocess.run(
            command,
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=TIME_LIMIT,
        )
    except subprocess.TimeoutExpired:
        raise ToolError(code, f"It did not finish in {TIME_LIMIT} s.") from None
    if done.returncode:
        lines = (line for line in (done.stderr or done.stdout).splitlines() if line.strip())
        output = "\n".join(line for line in lines if "Security Warning" not in line)[-1000:]
        raise ToolError("integrity" if re.search(r"incorrect SHA256|SHA256 doesn", output) else code, output)
    return done.stdout


def _activation(run: list[str], home: str) -> list[str]:
    """Returns lines of sh that set what `conda activate` would, such as JAVA_HOME, unless the user has set it."""
    show = "import json, os; print(); print(json.dumps(dict(os.environ)))"
    command, bare = [sys.executable, "-IS", "-c", show], {"HOME": home, "TMPDIR": home, "PATH": os.defpath}
    before, after = (json.loads(_run("activate", each, bare).splitlines()[-1]) for each in (command, [*run, *command]))
    return [
        f'[ -n "${{{name}:-}}" ] || export {name}={shlex.quote(value)}'
        for name, value in sorted(after.items())
        if name not in before and name.isidentifier() and not NOT_FROM_ACTIVATION.fullmatch(name)
    ]


def _programs(prefix: Path, names: list[str]) -> list[Path]:
    """Returns the programs of these packages. A package that only bundles others stands for its dependencies."""
    records = {each["name"]: each for each in (json.loads(f.read_bytes()) for f in prefix.glob("conda-meta/*.json"))}
    while names := [name for name in dict.fromkeys(names) if name in records]:
        chosen = [records.pop(name) for name in names]
        files = (prefix / file for each in chosen for file in each["files"] if re.fullmatch(r"s?bin/[^/.][^/]*", file))
        if programs := [file for file in files if file.is_file() and os.access(file, os.X_OK) and file.name != "pi"]:
            return programs
        names = [re.split(r"[\s=<>]", wanted)[0] for each in chosen for wanted in each["depends"]]
    raise ToolError("no-program", "It has no program to put on PATH.")


def _write_launchers(prefix: Path, programs: list[Path], lines: list[str]) -> None:
    """Scripts, and not links: a virtual environment then points to the real Python."""
    (prefix / LAUNCHERS).mkdir()
    start = ["#!/bin/sh", f'export PATH="$PATH":{shlex.quote(str(prefix / "bin"))}', *lines]
    for program in programs:
        launcher = prefix / LAUNCHERS / program.name
        launcher.write_text("\n".join([*start, f'exec {shlex.quote(str(program))} "$@"', ""]), encoding="utf-8")
        launcher.chmod(0o755)


def main(inputs: Path, prefix: Path) -> int:
    def tell(**event: str) -> None:
        sys.stdout.write(f"::pibox {json.dumps(event)}\n")
        sys.stdout.flush()

    tell(step=f"Installing the tool {prefix.name}")
    pin, channel = json.loads((inputs / "pin.json").read_bytes()), (inputs / "channel").read_text()
    try:
        install(pin, prefix, channel, str(inputs / "micromamba.tar.gz"), "/etc/ssl/certs/ca-certificates.crt")
    except ToolError as error:
        tell(tool=prefix.name, code=error.code, message=str(error))
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
