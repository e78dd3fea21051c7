"""Asks conda-forge for programs, without root.

conda_script.py address CHANNEL
conda_script.py solve CHANNEL REQUESTS
conda_script.py install CHANNEL FOLDER FINAL_FOLDER SPEC...
conda_script.py pack CHANNEL FILE PLATFORM SYSTEM SPEC...    a tar.gz for another machine, which runs from any path

Run as a script: py-rattler can crash Python at exit, so it gets a process of its own that skips the clean-up.
"""

import asyncio
import difflib
import json
import os
import re
import sys
import tarfile
import tempfile
from collections.abc import Sequence
from typing import Any

import rattler
from rattler.exceptions import SolverError
from rattler.package_streaming import download_and_extract

NOT_RUN = re.compile(r"\./(info|share/(doc|man)|include/(?!node\b).*|lib/[^/]*\.a)")


class Solver:
    """Works out the packages for a machine other than this one."""

    def __init__(self, channel: str, platform: str, system: str) -> None:
        name, version = system.split()
        features = {"__glibc": version, "__linux": "4.18"} if name == "glibc" else {"__osx": version}
        self.virtual = [
            rattler.GenericVirtualPackage(rattler.PackageName(each), rattler.Version(number), rattler.BuildString("0"))
            for each, number in {**features, "__unix": "0"}.items()
        ]
        self.channels, self.gateway = [channel], rattler.Gateway()
        self.platforms = [rattler.Subdir(platform), rattler.Subdir("noarch")]

    async def solve(self, specs: Sequence[str]) -> list[rattler.RepoDataRecord]:
        return await rattler.solve(
            self.channels, specs, gateway=self.gateway, platforms=self.platforms, virtual_packages=self.virtual
        )

    async def versions(self, name: str) -> list[str]:
        found = await self.gateway.query(self.channels, self.platforms, [name], recursive=False)
        return list(dict.fromkeys(map(str, sorted(record.version for records in found for record in records))))

    async def names_near(self, name: str) -> list[str]:
        names = [each.normalized for each in await self.gateway.names(self.channels, self.platforms)]
        return difflib.get_close_matches(name, names, n=3, cutoff=0.7)


async def address(channel: str) -> None:
    sys.stdout.write(rattler.Channel(channel).base_url)


async def solve(channel: str, requests: str) -> None:
    """A request has a `name`, a `platform`, a `system`, the `versions` to try in turn, and `more` packages.

    Its answer has the `version` and the `packages`, or else a `failure`, the `known` versions and the `near` names.
    """
    json.dump([await _answer(channel, **request) for request in json.loads(requests)], sys.stdout)


async def _answer(
    channel: str, name: str, platform: str, system: str, versions: list[str], more: list[str]
) -> dict[str, Any]:
    solver, failure = Solver(channel, platform, system), ""
    for version in versions:
        try:
            records = await solver.solve([f"{name} {version}", *more])
        except SolverError as error:
            failure = str(error)
            continue
        by_name = {each.name.normalized: each for each in records}
        in_order = (by_name[each.name.normalized] for each in rattler.PackageRecord.sort_topologically([*records]))
        packages = {f"{each.subdir}/{each.file_name}": (each.sha256 or b"").hex() for each in in_order}
        return {"version": str(by_name[name].version), "packages": packages}
    known = await solver.versions(name)
    is_known = any(rattler.VersionSpec(versions[-1]).matches(rattler.Version(each)) for each in known)
    near = [] if known else await solver.names_near(name)
    return {"failure": failure if is_known else "", "known": known, "near": near}


async def install(channel: str, folder: str, final_folder: str, *specs: str) -> None:
    records = await rattler.solve([channel], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, alternative_target_prefix=final_folder, show_progress=False)


async def pack(channel: str, file: str, platform: str, system: str, *specs: str) -> None:
    """No path is patched into a program: that would void a Mac's signatures."""
    records = await Solver(channel, platform, system).solve(specs)
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(file, "w:gz", compresslevel=2) as tar:
        client, by_folder = rattler.Client.default_client(), {f"{scratch}/{each.file_name}": each for each in records}
        await asyncio.gather(
            *(download_and_extract(client, each.url, folder, each.sha256) for folder, each in by_folder.items())  # type: ignore[arg-type]
        )
        for folder in by_folder:
            tar.add(folder, ".", filter=_to_pack)


def _to_pack(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    member.uid, member.gid, member.uname, member.gname = 0, 0, "root", "root"
    member.mode = 0o755 if member.mode & 0o100 else 0o644
    return None if NOT_RUN.fullmatch(member.name) else member


if __name__ == "__main__":
    commands: dict[str, Any] = {each.__name__: each for each in (address, solve, install, pack)}
    try:
        asyncio.run(commands[sys.argv[1]](*sys.argv[2:]))
    except Exception as error:
        sys.stderr.write(f"{error}\n")
        sys.stderr.flush()
        os._exit(1)
    sys.stdout.flush()
    os._exit(0)
