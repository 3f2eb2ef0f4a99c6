"""Stating a frame's columns. Each kind of frame has a name and a schema beside the function that makes it."""

import polars as pl

_TYPES = {
    "text": pl.String(),
    "name": pl.Categorical(),
    "number": pl.UInt32(),
    "integer": pl.Int64(),
    "real": pl.Float64(),
    "flag": pl.Boolean(),
}


def columns(**names_by_type: str) -> pl.Schema:
    """As in `columns(text="id judge", real="value")`."""
    return pl.Schema({name: _TYPES[kind] for kind, names in names_by_type.items() for name in names.split()})
