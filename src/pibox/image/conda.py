"""conda.py FOLDER FINAL_FOLDER SPEC...: installs programs from conda-forge, without root.

Run as a script: py-rattler can crash Python at exit, so it gets a process of its own that skips the clean-up.
"""

import asyncio
import os
import sys

import rattler


async def install(folder: str, final_folder: str, specs: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, alternative_target_prefix=final_folder, show_progress=False)


if __name__ == "__main__":
    try:
        asyncio.run(install(sys.argv[1], sys.argv[2], sys.argv[3:]))
    except Exception as error:
        sys.stderr.write(f"{error}\n")
        sys.stderr.flush()
        os._exit(1)
    os._exit(0)
