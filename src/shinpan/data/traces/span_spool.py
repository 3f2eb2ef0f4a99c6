"""Spans set aside by trace. A trace is whole only at the end of the file, which may not fit in memory."""

import pickle
from array import array
from collections.abc import Sequence
from typing import IO

from msgspec.structs import astuple

from shinpan.data.traces.spans import Span


class SpanSpool:
    """Only the places are in memory. `file` is private to this process, so it is safe to unpickle."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._size = 0
        # Starts and lengths in turn. The garbage collector would walk lists again and again.
        self._places: dict[str, array[int]] = {}
        self.numbers: dict[str, int] = {}  # the line of each trace's first span

    def add(self, trace: str, spans: Sequence[Span], number: int) -> None:
        length = self._file.write(pickle.dumps([*map(astuple, spans)]))
        self._places.setdefault(trace, array("q")).extend((self._size, length))
        self.numbers.setdefault(trace, number)
        self._size += length

    def spans(self, trace: str) -> list[Span]:
        """Call this only after the last `add`."""
        spans = []
        places = self._places[trace]
        for start, length in zip(places[::2], places[1::2], strict=True):
            self._file.seek(start)
            spans += [Span(*fields) for fields in pickle.loads(self._file.read(length))]
        return spans
