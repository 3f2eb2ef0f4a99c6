"""Which cases count as one piece of evidence: the turns of a conversation, and copies of one question."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence

import polars as pl
from msgspec.structs import replace

from shinpan.calls import digest
from shinpan.cases import Case
from shinpan.data.cells import is_empty_word
from shinpan.data.columns import is_prose, looks_like_output, provenance_columns
from shinpan.data.table import NOTE_NAMES, TextTable, find_column, find_columns, headers
from shinpan.messages import message
from shinpan.text import Text, short, words_of

_CONVERSATION_IDS = (
    *("conversation_id", "conv_id", "session_id", "thread_id", "chat_id", "dialogue_id", "dialog_id"),
    *("会話ID", "セッションID", "スレッドID", "チャットID", "対話ID"),
)
# A column with one of these words in its name says something about a row, and was given to no system.
_ABOUT_A_ROW = {
    *("no", "row", "index", "idx", "unnamed", "copy", "repeat", "rep", "run", "attempt", "epoch", "sample"),
    *("seed", "timestamp", "created", "updated", "latency", "duration", "tokens", "usage", "model", "human"),
    *("rater", "label", "score", "rating", "feedback", "reason", "reasoning", "error", *NOTE_NAMES),
}
_ABOUT_A_ROW_IN_JAPANESE = re.compile("番号|連番|日時|人手|評価|理由|モデル|メモ|備考|コメント")
_STAND_IN = re.compile(r"(?i)\W*(no input\W*)?")
_TIME = r"^\d{4}[-/]\d\d?[-/]\d\d?[T ]\d\d?:\d\d"


def conversation_ids(table: TextTable, case: pl.Expr, runs: Sequence[str]) -> pl.Expr:
    """Return each row's conversation, session or thread, where it holds more than one `case`.

    Of several such ids, the broadest is taken. One that is the same throughout each run names that run, and
    no conversation. `runs` are the columns that tell runs apart, such as the system's.
    """
    columns = headers(table)
    found = [table[name] for name in find_columns(columns, _CONVERSATION_IDS).values()]
    if not found and (nested := find_column(columns, "metadata")):
        keys = "|".join(name.replace("_", "_?") for name in _CONVERSATION_IDS)
        found = [table[nested].str.extract(rf"""(?i)["'](?:{keys})["']\s*:\s*["']?([^"',}}]+)""")]
    usable = []
    for ids in (each.str.strip_chars() for each in found):
        ids = ids.set(ids.str.contains("(?i)^(null|none|nan|-|)$").fill_null(False), None)
        run = table.select(runs).hash_rows() if runs else pl.zeros(table.height, eager=True)
        if pl.DataFrame({"run": run, "id": ids}).n_unique() > run.n_unique():
            usable.append(ids)
    if not usable:
        return pl.lit(None, pl.String)
    broadest = min(usable, key=lambda each: each.drop_nulls().n_unique() + each.null_count())
    turns = table.select(case=case, id=broadest)
    return pl.lit(turns.select(pl.when(pl.col("case").n_unique().over("id") > 1).then("id")).to_series())


def is_about_a_row(column: str) -> bool:
    """Say whether a column's name suggests a score, a time, a note or the like, which no system was given."""
    is_so = _ABOUT_A_ROW.intersection(words_of(column)) or _ABOUT_A_ROW_IN_JAPANESE.search(column)
    return column.startswith("#") or bool(is_so)


def given_columns(
    table: TextTable, free: Collection[str], systems: Collection[str], *, is_run: bool
) -> list[str]:
    """Return those of the `free` columns that a system may have been given beside the input.

    In doubt a column is left out, since copies that are taken for different cases make the gate too sure.
    A system that `is_run` gets the whole row. Beside recorded outputs, numbers and JSON are about those.
    """
    of_systems = {word for system in systems for word in words_of(system)}

    def may_be_given(name: str) -> bool:
        words, cells = words_of(name), table[name].drop_nulls()
        if is_about_a_row(name):
            return False
        if (looks_like_output(name) and not is_run) or of_systems.intersection(words):
            return False
        if not is_run:
            return is_prose(cells) and not cells.str.starts_with("{").all()
        is_an_id = words[-1:] in (["id"], ["uuid"], ["name"]) and cells.n_unique() == len(cells)
        return not (is_an_id or cells.str.contains(_TIME).all())

    provenance = provenance_columns(table)
    return [name for name in free if name not in provenance and may_be_given(name)]


def given_in(case: Case, columns: Collection[str]) -> Hashable | None:
    """Return what a case was given, or None where its input is only a stand-in, such as a dash."""
    if not case.context and (_STAND_IN.fullmatch(case.input) or is_empty_word(case.input[:20])):
        return None
    further = (case.columns.get(name) for name in columns)
    texts = (case.input, *case.context, case.reference, case.guide, *further)
    return digest([" ".join((text or "").split()) for text in texts])


def merged_groups(cases: Sequence[Case], given: Callable[[Case], Hashable | None]) -> dict[str, str]:
    """Return the new group of each case, by id, that was given the same things as another.

    Groups merge only where they are alike throughout: conversations that all open with "Hello" stay apart.
    """
    members: dict[tuple[str | None, str], list[Case]] = defaultdict(list)
    for case in cases:
        members[case.group, "" if case.group else case.id].append(case)
    alike: dict[Hashable, list[list[Case]]] = defaultdict(list)
    for unit in members.values():
        if None not in (things := frozenset(map(given, unit))):
            alike[things].append(unit)
    merged = ([case for unit in units for case in unit] for units in alike.values() if len(units) > 1)
    taken, groups = {case.group for case in cases}, dict[str, str]()
    for together in merged:
        name = min(case.group or case.id for case in together)
        is_taken = name in taken and all(case.group != name for case in together)
        groups |= dict.fromkeys((case.id for case in together), f"same as {name}" if is_taken else name)
    return groups


def with_groups(cases: Sequence[Case], groups: Mapping[str, str]) -> tuple[Case, ...]:
    return tuple(replace(case, group=groups[case.id]) if case.id in groups else case for case in cases)


def groups_note(groups: Mapping[str, str]) -> list[Text]:
    if not groups:
        return []
    commonest = Counter(groups.values()).most_common(1)[0][0]
    first, *others = (short(id) for id, group in groups.items() if group == commonest)
    counts = {"count": len(groups), "groups": len(set(groups.values()))}
    return [message("cases.same_things", first=first, second=next(iter(others), first), **counts)]
