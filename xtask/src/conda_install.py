"""Usage: conda_install.py FOLDER PACKAGE. Installs from conda-forge, without conda."""

import asyncio
import os
import sys

import rattler  # type: ignore[import-not-found]


async def install(folder: str, package: str) -> None:
    host = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], [package], virtual_packages=host)
    await rattler.install(records, folder, show_progress=False)


asyncio.run(install(*sys.argv[1:]))
# rattler's threads can outlive the install, and abort an interpreter that is shutting down.
os._exit(0)
