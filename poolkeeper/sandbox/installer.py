"""Installs conda-forge packages: `python -m poolkeeper.sandbox.installer PREFIX PACKAGE...`.

The installer is a separate process because rattler's threads can abort the interpreter as it exits.
Progress goes to stderr, and a failure to stdout with its cause on the last line.
"""

import asyncio
import os
import shutil
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def install_packages(prefix: Path, packages: Sequence[str]) -> None:
    downloads = prefix / "downloads"
    records = await solve(
        ["conda-forge"],
        packages,
        gateway=Gateway(cache_dir=downloads / "index", show_progress=True),
        virtual_packages=VirtualPackage.detect(),
    )
    megabytes = sum(record.size or 0 for record in records) // 1_000_000
    print(f"Downloading the sandbox's programs ({megabytes} MB, once)", file=sys.stderr)
    await install(records, prefix, cache_dir=downloads / "packages", show_progress=True)
    shutil.rmtree(downloads)


if __name__ == "__main__":
    status = 1
    try:
        asyncio.run(install_packages(Path(sys.argv[1]), sys.argv[2:]))
        status = 0
    except Exception as error:
        traceback.print_exc(file=sys.stdout)
        print(*str(error).split(), flush=True)
    finally:
        os._exit(status)
