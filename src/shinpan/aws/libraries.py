"""Polars, SciPy and the like are past Lambda's size limit together, so they travel in an inner archive."""

import sys
import tempfile
import zipfile
from functools import cache
from pathlib import Path

ARCHIVE = "libraries.zip"


@cache
def unpack_libraries() -> None:
    """Outside the Lambda package there is no archive, and the libraries are simply installed."""
    archive = Path(__file__).parents[2] / ARCHIVE
    if not archive.exists():
        return
    # Lambda keeps its temporary folder when it restarts a crashed function, so the place is always the same.
    folder = Path(tempfile.gettempdir(), "shinpan-libraries")
    with zipfile.ZipFile(archive) as libraries:
        libraries.extractall(folder)
    sys.path.append(str(folder))
