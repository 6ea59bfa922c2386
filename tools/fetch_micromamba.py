"""Install micromamba from conda-forge into a folder. Needs `pip install py-rattler`."""

import asyncio
import os
import sys

import rattler


async def fetch(prefix: str) -> None:
    packages = await rattler.solve(
        ["conda-forge"], ["micromamba"], virtual_packages=rattler.VirtualPackage.detect()
    )
    await rattler.install(packages, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1]))
    os._exit(0)  # rattler's threads can crash an interpreter that shuts down in the usual way.
