"""A first guess at which column holds what, for `shinpan init`."""

import re
from collections.abc import Sequence

import polars as pl

from shinpan.data.layouts import FIELDS
from shinpan.data.names import ALIASES, field_columns, fold, headers, require_column
from shinpan.data.problems import TableError

_OUTPUT_WORDS = "|".join(
    map(fold, ("output", "reply", "review", "translation", "返信", "翻訳", *ALIASES["output"]))
)
_OLD_WORDS = "old|before|baseline|current|prod|旧|現行|従来|変更前|改善前"
_VERSION = re.compile(rf"{_OLD_WORDS}|new|after|candidate|新|改善|変更後|(?:v|ver|version)\d+|[ab]$")
_OUTPUT = re.compile(rf"{_OUTPUT_WORDS}|^(?:{_VERSION.pattern})(?:版|案|prompt|model|プロンプト|モデル)?$")
_REFERENCE = re.compile("reference|expected|gold|groundtruth|human|正解|模範|参照|人手")
_SYSTEM = re.compile("model|version|variant|モデル|バージョン|版")
_NOT_TEXT = r"(?i)^[\d\s.,:/+\-TZ%]*$|^(true|false|a|b|tie)$"


def guess_columns(
    table: pl.DataFrame, input: str | None, outputs: Sequence[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """A suite's `columns` and `systems`. `input` and `outputs` are columns that the user named."""
    names = headers(table)
    outputs = [require_column(names, name, "--output") for name in outputs]
    columns = {"input": require_column(names, input, "--input")} if input else {}
    free = _longest_first(table, [name for name in names if name not in (*outputs, *columns.values())])
    usual = {
        field: field_columns(free, field) for field in FIELDS if field != "output" and field not in columns
    }
    columns |= {field: found[0] for field, found in usual.items() if len(found) > 1}
    taken = {name for found in usual.values() for name in found}
    texts = [name for name in free if name not in taken and _is_text(table[name])]
    references = [name for name in texts if _REFERENCE.search(fold(name))]
    if references and not usual["reference"]:
        columns["reference"] = references[0]
    texts = [name for name in texts if name not in references]
    outputs = outputs or [
        name
        for name in names
        if name in field_columns(free, "output") or (name in texts and _OUTPUT.search(fold(name)))
    ]
    texts = [name for name in texts if name not in outputs]
    if texts and not (input or usual["input"]):
        columns["input"] = texts.pop(0)
    outputs = outputs or [
        name for name in names if name in texts and table[name].n_unique() > table.height / 2
    ]
    if not outputs or not (columns.get("input") or usual["input"]):
        raise TableError(
            "cannot tell which columns hold the input and the outputs. Name them, as in "
            f"--input COLUMN --output OLD --output NEW. Available: {', '.join(names[:20])}."
        )
    if len(outputs) > 1:
        return columns, _system_names(outputs)
    if not usual["system"] and (system := _system_column(table, free)):
        columns["system"] = system
    return columns | ({} if field_columns(names, "output") == outputs else {"output": outputs[0]}), {}


def guess_baseline(systems: Sequence[str]) -> str:
    return next(
        (name for name in systems if re.search(rf"(?<![a-z])(?:{_OLD_WORDS})", name.lower())), systems[0]
    )


def _longest_first(table: pl.DataFrame, names: Sequence[str]) -> list[str]:
    return sorted(names, key=lambda name: -table[name].str.len_chars().sum())


def _is_text(cells: pl.Series) -> bool:
    return not cells.str.contains(_NOT_TEXT).all()


def _system_column(table: pl.DataFrame, names: Sequence[str]) -> str | None:
    return next(
        (name for name in names if _SYSTEM.search(fold(name)) and 1 < table[name].n_unique() <= 50), None
    )


def _system_names(outputs: Sequence[str]) -> dict[str, str]:
    """Each column without the word that they share: summary_v1 and summary_v2 give v1 and v2."""
    short = [re.sub(rf"(?i)[\s_\-（(の]*(?:{_OUTPUT_WORDS})[\s_\-（(]*|[)）]$", "", name) for name in outputs]
    return dict(zip(short if all(short) and len(set(short)) == len(short) else outputs, outputs, strict=True))
