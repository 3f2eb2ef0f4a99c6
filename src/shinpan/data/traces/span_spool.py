"""Spans set aside by trace. A trace is whole only at the end of the file, which may not fit in memory."""

import pickle
from collections.abc import Iterator
from typing import IO

from shinpan.data.traces.spans import Span


class SpanSpool:
    """Only the places are in memory. `file` is private to this process, so it is safe to unpickle."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._size = 0
        self._places: dict[str, list[tuple[int, int]]] = {}
        self.numbers: dict[str, int] = {}  # the line of each trace's first span

    def add(self, span: Span, number: int) -> None:
        length = self._file.write(pickle.dumps(span))
        self._places.setdefault(span.trace, []).append((self._size, length))
        self.numbers.setdefault(span.trace, number)
        self._size += length

    def spans(self, trace: str) -> list[Span]:
        """Call this only after the last `add`."""
        return list(self._read(trace))

    def _read(self, trace: str) -> Iterator[Span]:
        for start, length in self._places[trace]:
            self._file.seek(start)
            yield pickle.loads(self._file.read(length))
