"""Installs conda-forge packages into a folder, for machines without micromamba.

usage: fetch_tools.py FOLDER PACKAGE...
"""

import asyncio
import os
import sys

from rattler import VirtualPackage, install, solve


async def fetch(folder: str, packages: list[str]) -> None:
    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=folder, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1], sys.argv[2:]))
    # Rattler's worker threads can crash the interpreter while it shuts down, after all the work is done.
    os._exit(0)
