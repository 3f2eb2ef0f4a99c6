"""Runs and replies travel through S3 as small stores, so they have the store's own versioned format."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shinpan.aws.stack import Stack
from shinpan.store.database import FILE_NAME, Store


@contextmanager
def temporary_store(stack: Stack, *, source: str | None = None, target: str | None = None) -> Iterator[Store]:
    """A temporary store that starts as the object `source`, and ends as the object `target`."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, FILE_NAME)
        if source:
            stack.client("s3").download_file(stack.bucket, source, str(file))
        with Store(file) as store:
            yield store
        if target:
            stack.client("s3").upload_file(str(file), stack.bucket, target)
