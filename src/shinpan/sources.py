"""Where rows can come from."""

from collections.abc import Mapping, Sequence
from os import PathLike

AnyPath = str | PathLike[str]
Rows = AnyPath | Sequence[object] | Mapping[str, object]
