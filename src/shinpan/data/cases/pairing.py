"""Whether systems have the same cases, and the ids of cases that belong to one system alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from shinpan.data.cases.layouts import CONVERSATION
from shinpan.errors import InputError
from shinpan.messages import message
from shinpan.text import Text, short

# A row for each system and case, sampled or not: `file`, `system`, `id`, `is_made`, `must_pass`, and as
# `input` a number for that text.
CaseKeys = pl.DataFrame

_UNPAIRED = "To compare samples of different cases, such as two weeks of logs, set `paired: false`."
_SLICE_ROWS = 10_000


@dataclass(frozen=True)
class Overlap:
    """Of a system that has too few cases in common with those before it."""

    file: str
    system: str
    cases: int
    shared: int  # ids
    differing: int  # of those, the ids under which the inputs differ
    is_made: bool  # the ids are hashes of the inputs
    examples: tuple[str, str]  # an id of its own, and one of the others


def case_keys(entries: pl.DataFrame, file: str, *, is_made: bool) -> CaseKeys:
    text = pl.col("input").str.strip_chars()
    keys = pl.concat(
        part.select(
            "system", "id", pl.col("must_pass").is_not_null(), input=pl.when(text != "").then(text.hash())
        )
        for part in entries.select("system", "id", "must_pass", "input").iter_slices(_SLICE_ROWS)
    )
    keys = keys.group_by("system", "id", maintain_order=True).agg(
        pl.col("must_pass").any(), pl.col("input").max()
    )
    return keys.with_columns(file=pl.lit(file), is_made=is_made)


def poor_overlaps(keys: CaseKeys) -> Iterator[Overlap]:
    """Systems that share under half of their cases with the rest, and the rest under half with them."""
    systems = keys["system"].unique(maintain_order=True)
    for system in systems[1:]:
        own, others = keys.filter(system=system), keys.filter(pl.col("system") != system)
        inputs = others.group_by("id").agg(other=pl.col("input").max())
        shared = own.join(inputs, "id")
        differing = int((shared["input"] != shared["other"]).sum())
        if differing > shared.height / 2 or shared.height < min(own.height, inputs.height) / 2:
            examples = short(own["id"][0]), short(others["id"][0])
            yield Overlap(
                own["file"][0], system, own.height, shared.height, differing, own["is_made"][0], examples
            )


def pairing_warnings(keys: CaseKeys, *, file_per_system: bool) -> list[Text]:
    """Refuses files that are not of the same cases. Where the user's own ids say that a few are, it warns."""
    overlaps = list(poor_overlaps(keys))
    for each in overlaps:
        if each.differing > max(each.shared / 2, 1):
            raise InputError(
                f"{each.file}: '{each.system}' has another input than the other systems under "
                f"{each.differing:,} of the {each.shared:,} ids that they share, so the ids may be only "
                f"row numbers. {_UNPAIRED} "
                "Otherwise set `columns.input` to a column that the systems share."
            )
        if file_per_system and not each.shared:
            raise InputError(
                f"{each.file}: none of its ids is in the other files: it has '{each.examples[0]}', and they "
                f"have '{each.examples[1]}'. Give a case the same `id` in every file. {_UNPAIRED}"
            )
        if file_per_system and each.is_made:
            raise InputError(
                f"{each.file}: only {each.shared:,} of its {each.cases:,} inputs are in the other files. "
                f"{_UNPAIRED} To compare only those that they share, give each case an `id`."
            )
    return [
        message("cases.few_shared", system=short(each.system), shared=each.shared, count=each.cases)
        for each in overlaps[:1]
    ]


def with_own_ids(entries: pl.DataFrame) -> pl.DataFrame:
    """For `paired: false`: no two systems have a case or a group in common."""
    return entries.with_columns(
        (pl.col("system") + "/" + pl.col(name)).alias(name)
        for name in ("id", "group", CONVERSATION)
        if name in entries
    )
