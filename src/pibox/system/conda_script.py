"""Fetches programs from conda-forge, without root.

conda_script.py install FOLDER FINAL_FOLDER SPEC...
conda_script.py pack FILE PLATFORM BASE_LIBRARY SPEC...    a tar.gz for another machine, which runs from any path

Run as a script: py-rattler can crash Python at exit, so it gets a process of its own that skips the clean-up.
"""

import asyncio
import os
import re
import sys
import tarfile
import tempfile

import rattler
from rattler.package_streaming import download_and_extract

NOT_RUN = re.compile(r"\./(info|share/(doc|man)|include/(?!node\b).*|lib/[^/]*\.a)")


async def install(folder: str, final_folder: str, *specs: str) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, alternative_target_prefix=final_folder, show_progress=False)


async def pack(file: str, platform: str, base_library: str, *specs: str) -> None:
    """No path is patched into a program: that would void a Mac's signatures."""
    name, version = base_library.split()
    system = {"__glibc": version, "__linux": "4.18"} if name == "glibc" else {"__osx": version}
    virtual = [
        rattler.GenericVirtualPackage(rattler.PackageName(package), rattler.Version(number), rattler.BuildString("0"))
        for package, number in {**system, "__unix": "0"}.items()
    ]
    platforms = [rattler.Subdir(platform), rattler.Subdir("noarch")]
    records = await rattler.solve(["conda-forge"], specs, platforms=platforms, virtual_packages=virtual)
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(file, "w:gz", compresslevel=2) as tar:
        client, by_folder = rattler.Client.default_client(), {f"{scratch}/{each.file_name}": each for each in records}
        await asyncio.gather(
            *(download_and_extract(client, each.url, folder, each.sha256) for folder, each in by_folder.items())  # type: ignore[arg-type]
        )
        for folder in by_folder:
            tar.add(folder, ".", filter=lambda member: None if NOT_RUN.fullmatch(member.name) else member)


if __name__ == "__main__":
    try:
        asyncio.run((install if sys.argv[1] == "install" else pack)(*sys.argv[2:]))
    except Exception as error:
        sys.stderr.write(f"{error}\n")
        sys.stderr.flush()
        os._exit(1)
    os._exit(0)
