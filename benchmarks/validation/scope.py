"""How much of a part to run, and the seeds of its runs."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Scope:
    runs: int | None = None  # of each setting, in place of the part's own number
    only: str = ""  # a regular expression for the settings' names

    def holds(self, name: str) -> bool:
        return bool(re.search(self.only, name))

    def seeds(self, name: str, usual: int, share: float = 1) -> list[int]:
        """Each run has its own seed, so that more runs begin with the very same ones."""
        count = max(round((self.runs or usual) * share), 1)
        return [zlib.crc32(name.encode()) << 32 | run for run in range(count)]


def share_of(wanted: str, found: Iterable[str | None]) -> float:
    found = list(found)
    return found.count(wanted) / len(found)
