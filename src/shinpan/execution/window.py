"""How many calls a judge takes at once, learned from its 429s much as TCP learns from lost packets."""

_GROWTH = 0.1  # slots for each answer, so about one call in ten tests the limit
_REGAINED = 0.9  # the share of its last size that a window wins back quickly
_SMOOTHING = 0.2


class Window:
    """Each 429 takes one slot away, and answers bring slots back."""

    def __init__(self, largest: int) -> None:
        self._largest = largest
        self._size = float(largest)
        self._safe_size = 0.0
        self._throttled_at: float | None = None  # until a call that began after that is answered
        self._latency = 0.0

    @property
    def slots(self) -> int:
        return int(self._size)

    @property
    def gap(self) -> float:
        """Seconds between starts. A throttled judge gets its calls evenly, since it may refuse bursts."""
        return 0.0 if self._size == self._largest else _REGAINED * self._latency / self._size

    def throttled(self, now: float) -> None:
        if self._throttled_at is None:
            self._throttled_at, self._safe_size = now, self._size * _REGAINED
        self._size = max(1.0, self._size - 1)

    def answered(self, started: float, now: float) -> None:
        self._latency += (now - started - self._latency) * (_SMOOTHING if self._latency else 1)
        if self._throttled_at is not None and started > self._throttled_at:
            self._throttled_at = None
        self._size = min(self._largest, self._size + (1 if self._size + 1 < self._safe_size else _GROWTH))
