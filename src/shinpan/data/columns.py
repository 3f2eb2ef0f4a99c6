"""Which column of a file of cases holds what."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

import jmespath
import polars as pl
from jmespath.exceptions import JMESPathError

from shinpan.conversations import conversation_in
from shinpan.data.cells import EMPTY_WORDS
from shinpan.data.table import (
    ALIASES,
    FAULT,
    FILE,
    ROW,
    TableError,
    TextTable,
    cell_text,
    field_columns,
    find_column,
    headers,
    refuse,
    require_column,
)
from shinpan.judgments import MEASURE
from shinpan.nested_cells import decoded, key_path, leaves
from shinpan.suite.schema import CaseField
from shinpan.text import fold, short, words_of

# Columns that hold a measure, such as a latency or a cost, as people and spreadsheets write its numbers.

_THOUSANDS = r"^[1-9]\d{0,2}(,\d{3})+(\.\d+)?$"
_POINTS_AS_THOUSANDS = r"^[1-9]\d{0,2}(\.\d{3})+(,\d+)?$"
_SPACES_AS_THOUSANDS = r"^[1-9]\d{0,2}( \d{3})+([.,]\d+)?$"
_CELL = pl.col("cell")
_HAS_COMMA = _CELL.str.contains(",", literal=True)


def measure_column(columns: Sequence[str], measure: str, system: str, *, shared: bool) -> str | None:
    """Find `NAME_SYSTEM`, or else `NAME` unless the row is `shared`. Either may start with `measure_`."""
    names = [f"{measure}_{system}", f"{system}_{measure}", *([] if shared else [measure])]
    names = [*(MEASURE + name for name in names), *names]
    return next(filter(None, (find_column(columns, name) for name in names)), None)


def measure_numbers(table: TextTable, column: str) -> pl.Series:
    text = pl.col(column).cast(pl.String).str.normalize("NFKC").str.strip_chars().str.strip_chars_start("$ ")
    cells = table.select(
        pl.selectors.by_name(ROW, FILE, require_all=False),
        cell=pl.when(~text.str.to_lowercase().is_in(EMPTY_WORDS)).then(text),
        column=pl.lit(column),
    )
    number = _in_plain_notation(cells).cast(pl.Float64, strict=False)
    refuse(
        cells,
        _CELL.is_not_null() & ~(number.is_finite() & (number >= 0)).fill_null(False),
        "the {column} is '{cell}'. Write a measure as a number from 0 up, with no unit.",
    )
    return cells.select(number).to_series()


def _in_plain_notation(cells: TextTable) -> pl.Expr:
    plain = _without(" ", _SPACES_AS_THOUSANDS, _CELL)
    if not _has_decimal_commas(cells):
        _refuse_ambiguous_commas(cells)
        return plain.str.replace_all(",", "", literal=True)
    decimal_point = _CELL.str.contains(".", literal=True) & ~_CELL.str.contains(_POINTS_AS_THOUSANDS)
    if not cells.select(decimal_point.any()).item():
        plain = _without(".", _POINTS_AS_THOUSANDS, plain)
    return plain.str.replace_all(",", ".", literal=True)


def _without(separator: str, pattern: str, text: pl.Expr) -> pl.Expr:
    stripped = text.str.replace_all(separator, "", literal=True)
    return pl.when(text.str.contains(pattern)).then(stripped).otherwise(text)


def _has_decimal_commas(cells: TextTable) -> bool:
    """One cell such as 1,5 settles it for the whole column."""
    return bool(cells.select((_HAS_COMMA & ~_CELL.str.contains(_THOUSANDS)).any()).item())


def _refuse_ambiguous_commas(cells: TextTable) -> None:
    if not cells.select(_CELL.str.contains(r"\.|,.*,|^\d{3}$").any()).item():
        problem = "the {column} is '{cell}', whose comma may mark thousands or decimals. Write it with none."
        refuse(cells, _HAS_COMMA, problem)


# The `must_pass` column, as people tick it.

_YES = {"true", "yes", "y", "1", "1.0", "✓", "✔", "○", "〇", "◯", "はい", "必須"}
_NO = {*EMPTY_WORDS, "false", "no", "n", "0", "0.0", "×", "いいえ", "任意"}


def must_pass_marks(table: TextTable, column: str) -> pl.Series:
    """1 or null. An x is a tick, unless it stands beside ticks of another kind, where it may mean no."""
    cells = table.select(
        pl.selectors.by_name(ROW, FILE, require_all=False), cell=pl.selectors.by_name(column)
    )
    words = {cell: fold(cell) for cell in cells["cell"].drop_nulls().unique()}
    yes = [cell for cell, word in words.items() if word in _YES]
    yes = yes or [cell for cell, word in words.items() if word == "x"]
    unknown = [cell for cell, word in words.items() if word not in _NO and cell not in yes]
    problem = "must_pass is '{cell}'. Write true, or false or nothing. If it means something else, rename it."
    refuse(cells, pl.col("cell").is_in(unknown), problem)
    return cells.select(must_pass=pl.when(pl.col("cell").is_in(yes)).then(pl.lit(1, pl.Int64))).to_series()


# Ids for rows that have no usable one, and whose inputs may come more than once.

SYSTEM_WORDS = re.compile("model|version|variant|generator|モデル|バージョン|版")
REPEATED = "repeated"
_ID = pl.col("id")


def has_usable_id(table: TextTable, found: Mapping[str, str], *, is_named: bool) -> bool:
    """`name` is often that of an operation, or of a few cases only. A fault in any other id is an error."""
    if "id" not in found or is_named or fold(found["id"]) != "name" or "input" not in found:
        return "id" in found
    key = table[[found[field] for field in ("id", "system", "trial") if field in found]]
    return not (table[found["id"]].has_nulls() or key.is_duplicated().any())


def is_shared_by_cases(table: TextTable, found: Mapping[str, str]) -> bool:
    """Is the id column that of something which cases share, such as a passage or a ticket?

    One id that comes again in a file of many is more likely a slip, and stays an error.
    """
    if not {"id", "input"} <= found.keys() or fold(found["id"]) == "name":
        return False
    key = list(dict.fromkeys(found[field] for field in ("id", "system", "trial") if field in found))
    again = table.filter(table[key].is_duplicated() & table[found["id"]].is_not_null())
    if again.is_empty():
        return False
    free = (name for name in headers(table) if name not in found.values() and SYSTEM_WORDS.search(fold(name)))
    if any(not again[[*key, name]].is_duplicated().any() for name in free):
        return False  # the rows are several systems' answers to one case
    inputs = pl.selectors.by_name(found["input"]).n_unique().over(pl.selectors.by_name(key))
    shared = again.filter(inputs > 1)[found["id"]]
    is_most = table.height / 2 < len(shared) < table.height
    return shared.n_unique() > 1 or is_most or found.get("group") == found["id"]


def made_ids(
    table: TextTable, found: Mapping[str, str], outputs: Mapping[str, str], input_hash: Callable[[str], str]
) -> pl.DataFrame:
    """Each row's `id`, and as REPEATED the id that it shares with the rows of the same input and context.

    An input that comes once is named by its hash alone. None of this depends on the order of the rows.
    """
    hashes = pl.Series([text and input_hash(text) for text in table[found["input"]]], dtype=pl.String)
    named = {field: column for field, column in found.items() if field not in ("id", "input")}
    cells = {field: table[column] for field, column in named.items()}
    cells |= {f"output {name}": table[column] for name, column in outputs.items()}
    cells |= {FAULT: table[FAULT].is_not_null()} if FAULT in table else {}  # rows with an answer come first
    rows = pl.DataFrame({"id": hashes} | cells)
    key = ["id", *(field for field in ("system", "trial") if field in found)]
    comes_again = pl.struct(key).is_duplicated().any().over("id") & _ID.is_not_null()
    if not rows.select(comes_again.any()).item():
        return rows.select("id", pl.lit(None, pl.String).alias(REPEATED))
    if "context" in found:
        rows = rows.with_columns(differs=pl.col("context").n_unique().over(key) > 1)
        parts = rows.select("id", "context", pl.col("differs").any().over("id")).iter_rows()
        ids = [input_hash(f"{id}\n{context or ''}") if id and own else id for id, context, own in parts]
        rows = rows.with_columns(id=pl.Series(ids, dtype=pl.String))
    # What the systems share comes first, so that each file numbers the same case alike.
    order = sorted(cells, key=lambda name: (name.startswith(("output", "retrieved", FAULT)), name != FAULT))
    place = pl.int_range(1, pl.len() + 1).over(key, order_by=order or None)
    rows = rows.with_columns(place=place)
    return rows.select(
        pl.when(pl.col("place") > 1)
        .then(_ID + "-" + pl.col("place").cast(pl.String))
        .otherwise(_ID)
        .alias("id"),
        pl.when(pl.col("place").max().over("id") > 1).then(_ID).alias(REPEATED),
    )


def unnamed_system_column(table: TextTable, found: Mapping[str, str], ids: pl.DataFrame) -> str | None:
    """A column such as `model` that tells apart the rows of each input, where most inputs come again."""
    again = table.with_columns(ids[REPEATED].alias(ROW)).drop_nulls(ROW)
    if "system" in found or again.height <= table.height / 2:
        return None
    free = (name for name in headers(table) if name not in found.values() and SYSTEM_WORDS.search(fold(name)))
    return next(
        (name for name in free if not again.select(pl.selectors.by_name(ROW, name)).is_duplicated().any()),
        None,
    )


# The column of each field of a case. A name is only a guess, so it is held against the cells.

FIELDS: tuple[CaseField, ...] = get_args(CaseField)
OPEN = "?"  # what `init` writes in place of a column that it cannot tell
_BLANK = r"^\s*(?:\[\s*\]|\{\s*\})?\s*$"


def case_fields(
    table: TextTable, named: Mapping[CaseField, str], taken: Collection[str], *, wide: bool
) -> dict[str, str]:
    """The column of each field that has one. `taken` are systems' columns."""
    columns = [name for name in headers(table) if name not in taken]
    found = {str(field): require_column(columns, name, f"`columns.{field}`") for field, name in named.items()}
    # `columns: {group: id}` makes each case a group of its own, and leaves it its id.
    used = {*taken, *(column for field, column in found.items() if field != "group")}
    for wanted in FIELDS:
        if wanted in found or (wide and wanted in ("output", "system")):
            continue
        match filled_columns(table, wanted, used):
            case [only]:
                found[wanted] = only
            case [first, second] if wanted == "id" and "name" in (fold(first), fold(second)):
                found[wanted] = second if fold(first) == "name" else first
            case [first, second, *_]:
                raise TableError(
                    f"both '{first}' and '{second}' could be the {wanted}. "
                    f"Choose one in the suite, as in: columns: {{{wanted}: {first}}}"
                )
            case _ if wanted not in ("id", "system"):
                empty = field_columns([name for name in columns if name not in used], wanted)
                found |= {wanted: empty[0]} if empty else {}
    if "id" not in named and is_shared_by_cases(table, found):
        found.setdefault("group", found.pop("id"))
    return found


def filled_columns(table: TextTable, field: str, used: Collection[str] = ()) -> list[str]:
    """As `field_columns`, among the columns that hold something: an empty one never beats a filled one."""
    columns = [name for name in headers(table) if name not in used]
    while found := field_columns(columns, field):
        if filled := [name for name in found if is_filled(table[name])]:
            return filled
        columns = [name for name in columns if name not in found]
    return []


def is_filled(cells: pl.Series) -> bool:
    return any(not part.str.contains(_BLANK).all() for part in (cells.head(100), cells))


# JMESPath expressions in place of column names, into nested JSON and into JSON that a cell holds.

_PATH_SIGNS = re.compile(r"[.\[|(]")
_MOST_KEYS = 20


def is_path(name: str) -> bool:
    return bool(_PATH_SIGNS.search(name))


def keys_in(path: str) -> set[str]:
    """Every key that the path names, at any depth. None where it is not valid."""
    try:
        return set(_fields(jmespath.compile(path).parsed))
    except (JMESPathError, RecursionError):
        return set()


def decoded_rows(table: TextTable, keys: Collection[str]) -> Iterator[dict[str, Any]]:
    """Each row's number and its cells under `keys`, with lists and objects as such."""
    names = [name for name in headers(table) if name in keys]
    for number, *cells in table.select(pl.selectors.by_name(ROW, *names)).iter_rows():
        yield {ROW: number} | {name: decoded(cell) for name, cell in zip(names, cells, strict=True)}


def path_column(table: TextTable, path: str) -> pl.Series:
    """Null where the path matches nothing."""
    expression, cells = jmespath.compile(path), []
    for row in decoded_rows(table, keys_in(path)):
        try:
            value = expression.search(row)
        except JMESPathError as error:
            problem = f"the path `{path}` fails here ({short(error, 200)}). Correct the path or the row."
            raise TableError(problem, row[ROW]) from None
        cells.append(None if value in ([], {}) else cell_text(value))
    return pl.Series(path, cells, dtype=pl.String)


def unmatched_path(path: str, asked_by: str, first_row: Mapping[str, str | None]) -> TableError:
    fault = "matches nothing in any row" if keys_in(path) else "is not a valid JMESPath expression"
    keys = [key for name, cell in first_row.items() for key, _ in leaves(decoded(cell), key_path(name))]
    more = f" and {len(keys) - _MOST_KEYS} more" if len(keys) > _MOST_KEYS else ""
    return TableError(
        f"no column is called '{path}', which {asked_by} names, and as a path it {fault}. "
        f"Name one of the first row's keys: {', '.join(keys[:_MOST_KEYS])}{more}."
    )


def _fields(node: Mapping[str, Any]) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    for child in node["children"]:
        yield from _fields(child) if isinstance(child, dict) else ()


# What a column's cells are, whatever its name suggests.

MODEL_NAME = "gpt|claude|gemini|gemma|llama|mi[sx]tral|qwen|deepseek|sonnet|haiku|vicuna|swallow|grok"

_ROWS_TO_TELL = 500
_NOT_TEXT = r"(?i)^[\d\s.,:/+\-TZ%]*$|^(true|false|a|b|tie)$"
_ONE_WORD = r"^[!-~]+$"
_RANDOM = r"^(?:[a-zA-Z]+[-_])?(?:[0-9a-f-]{12,}|[a-zA-Z0-9]*(?:\d[a-zA-Z]|[a-z][A-Z])[a-zA-Z0-9]{6,})$"
_ABOUT_AN_OUTPUT = re.compile(
    "(ids?|key|hash|name|time|timestamp|date|type|status|format|lang|language|source|url|path|file)$|"
    "model|generator|engine|provider|モデル"
)
_REPLY_KEYS = {"choices", "candidates", "usage", "usageMetadata", "status_code", "stop_reason", "stopReason"}


def is_text(cells: pl.Series) -> bool:
    """Not only numbers, dates or verdicts."""
    return is_filled(cells) and not cells.str.contains(_NOT_TEXT).all()


def is_prose(cells: pl.Series) -> bool:
    """Text that a judge could use: not ids, and not names."""
    return is_text(cells) and not _names_or_ids(cells)


def why_no_output(cells: pl.Series, *, is_named_so: bool, inputs_vary: bool) -> str | None:
    """What the column holds instead, in words. Under an output's usual name, JSON may be the answer."""
    if not is_filled(cells):
        return "nothing"
    if what := _names_or_ids(cells):
        return what
    head = cells.drop_nulls().head(_ROWS_TO_TELL)
    nested = [
        value for cell in head if not isinstance(value := decoded(cell), str) and not conversation_in(cell)
    ]
    is_a_reply = any(isinstance(value, dict) and value.keys() & _REPLY_KEYS for value in nested)
    if len(nested) > len(head) / 2 and (is_a_reply or not is_named_so):
        return "JSON"
    if inputs_vary and not is_named_so and cells.drop_nulls().n_unique() == 1:
        return "one value throughout"
    return None


def _names_or_ids(cells: pl.Series) -> str | None:
    head = cells.drop_nulls().head(_ROWS_TO_TELL)
    if not head.str.contains(_ONE_WORD).all() or head.str.contains(r"^[\[{]").all():
        return None
    if head.str.contains(rf"(?i)(?:{MODEL_NAME})[\w.]*[-.\d]").all():
        return "names of models"
    is_random = head.n_unique() == len(head) and head.str.contains(_RANDOM).sum() > len(head) / 2
    return "ids or names" if is_random or _ABOUT_AN_OUTPUT.search(fold(cells.name)) else None


# A first guess at which column holds what, for `shinpan init`.

_OUTPUT_NAMES = (
    "output",
    "reply",
    "review",
    "translation",
    "completion",
    "prediction",
    "返信",
    "翻訳",
    *ALIASES["output"],
)
_OUTPUT_WORDS = "|".join(map(fold, _OUTPUT_NAMES))
_OLD_WORDS = "old|before|baseline|current|prod|旧|現行|従来|変更前|改善前"
_VERSION = re.compile(rf"{_OLD_WORDS}|new|after|candidate|新|改善|変更後|(?:v|ver|version)\d+|[ab]$")
_OUTPUT = re.compile(rf"{_OUTPUT_WORDS}|^(?:{_VERSION.pattern})(?:版|案|prompt|model|プロンプト|モデル)?$")
_REFERENCE = re.compile("reference|expected|gold|groundtruth|human|正解|模範|参照|人手")
_PLAINLY_OUTPUT = re.compile(rf"(?:{_VERSION.pattern}|[ab]|版|の|{_OUTPUT_WORDS}|[\d()])+")
_OF_A_SYSTEM = re.compile(rf"{MODEL_NAME}|^(?:model|system|モデル|システム)(?:[a-z]|\d+)$")
_INPUT = re.compile(
    "input|question|prompt|query|instruction|transcript|conversation|dialog|article|document|diff|ticket|"
    "inquiry|質問|本文|書き起こし|文字起こし|記事"
)
_LIKELY_FIELDS = {
    "guide": "aspect|criteri|rubric|guide|checklist|観点|基準|採点",
    "context": "context|passage|doc|chunk|evidence|knowledge|policy|資料|根拠|文書",
    "reference": f"{_REFERENCE.pattern}|truth|ideal|correct|solution|{_OUTPUT_WORDS}|正答",
}
_EARLIER_WORDS = rf"{_OLD_WORDS.replace('current|', '')}|last|prev|yesterday|先週|先月|前週|前回"
_ID_ENDINGS = re.compile(r"(?:(?<![a-z])(?:id|no|num|number|key)|[#]|番号|連番|項番|通番|ナンバー|コード)$")
# Ids are printed in reports and comments, so none is taken that names a person. Conversations are groups.
_NO_CASE_IDS = re.compile(
    "phone|tel|fax|card|account|user|customer|member|zip|post|api|conversation|session|thread|"
    "電話|携帯|郵便|口座|カード|会員|顧客|社員|個人|ユーザ|マイナ|会話|セッション|スレッド"
)
_MOST_CANDIDATES = 12
# Columns that a check or a template reads, and that are no field of a case.
_OTHER_USES = {
    "tools": "(expected|reference|gold)(tools?|toolcalls|calls|actions|trajectory)|"
    "(期待する?|正解の?)ツール(呼び出し)?",
    "relevant": "relevant|(relevant|gold|expected|reference)(doc|document|context|passage|chunk)?ids?|"
    "(relevant|gold)(docs|documents)|qrels|(正解|関連)(文書)?id|関連文書",
    "required": "must(contain|include|mention)|required(text|words|phrases)|必須(語句|キーワード)",
    "policy": "policy|ポリシー|規約",
}
_OF_ONE_SYSTEM = re.compile(r"(?i)^(context|retrieved\w*)_|_retrieved(_ids)?$")


@dataclass(frozen=True)
class Guess:
    columns: dict[str, str]  # a suite's, with OPEN where it cannot tell
    systems: dict[str, str] = field(default_factory=dict)
    open: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by field, the candidates
    refused: Mapping[str, str] = field(default_factory=dict)  # named like outputs; what each holds instead
    no_ids: Sequence[str] = ()  # named like ids, though their values do not name each case once


def guess_columns(
    table: TextTable,
    input: str | None,
    outputs: Sequence[str],
    implied: Mapping[CaseField, str],
    *,
    to_run: bool = False,
) -> Guess:
    """`input` and `outputs` are columns that the user named, and `implied` those that the file's shape does.

    With systems `to_run`, no column is guessed to be an output.
    """
    names = [name for name in headers(table) if name == "#" or not name.startswith("#")]
    outputs = [require_column(names, name, "--output") for name in outputs]
    columns = {"input": require_column(names, input, "--input")} if input else {}
    named = {*outputs, *columns.values()}
    named |= {*implied.values(), *(key for path in named if is_path(path) for key in keys_in(path))}
    free = [name for name in names if name not in named]
    free.sort(key=lambda name: -table[name].str.len_bytes().sum())  # the longest texts first
    usual = {
        field: sorted(filled_columns(table, field, named), key=free.index)
        for field in FIELDS
        if field not in ("output", *columns, *implied)
    }
    columns |= {field: found[0] for field, found in usual.items() if len(found) > 1 and field != "id"}
    columns |= (
        {"id": ids[0]}
        if len(ids := [each for each in usual.get("id", ()) if fold(each) != "name"]) > 1
        else {}
    )
    taken = {name for found in usual.values() for name in found}
    taken |= {*other_uses(names).values(), *filter(_OF_ONE_SYSTEM.search, names)}
    numbers = [name for name in names if name in free and name not in taken and _looks_like_id(name)]
    taken |= set(numbers)
    texts = [name for name in free if name not in taken and is_text(table[name])]
    references = [name for name in texts if _REFERENCE.search(fold(name)) and is_prose(table[name])]
    if (answers := [name for name in references if "context" not in fold(name)]) and usual.get(
        "reference"
    ) == []:
        columns["reference"] = answers[0]
    texts = [name for name in texts if name not in references]
    inputs = [implied["input"]] if "input" in implied else [columns["input"]] if input else usual["input"]
    if not inputs:
        inputs = _input_candidates(table, [name for name in texts if to_run or not looks_like_output(name)])
        columns["input"] = inputs[0] if len(inputs) == 1 else OPEN
    guess = Guess(columns, open={"input": inputs} if columns.get("input") == OPEN else {})
    if not inputs:
        raise TableError(f"no column holds text for an input. Name one with --input. {_available(names)}")
    if to_run or len(outputs) > 1:
        guess = Guess(columns, _system_names(outputs), guess.open)
    elif outputs or "output" in implied:
        guess = _with_one_output(table, guess, outputs[0] if outputs else "output", free)
    else:
        others = [name for name in names if name in texts and name != columns.get("input")]
        inputs_vary = inputs[0] not in table or table[inputs[0]].n_unique() > 1
        guess = _with_guessed_outputs(table, guess, others, free, inputs_vary=inputs_vary)
    return guess if usual.get("id", True) else _with_id(table, guess, numbers, inputs[0])


def _looks_like_id(column: str) -> bool:
    """Is it named like 受付No., 問い合わせ番号 or ticket_id?"""
    name = " ".join(words_of(column)) or fold(column)
    return bool(_ID_ENDINGS.search(name)) and not _NO_CASE_IDS.search(name)


def _with_id(table: TextTable, guess: Guess, candidates: Sequence[str], input: str) -> Guess:
    """Take the first column that names each case once. In a long table, the systems must share its values."""
    runs = [guess.columns["system"]] if "system" in guess.columns else filled_columns(table, "system")
    runs += filled_columns(table, "trial")
    cases = table[input].n_unique() if input in table else 0
    for name in candidates:
        is_once = not (table[name].has_nulls() or table[[name, *runs]].is_duplicated().any())
        if is_once and (not runs or table[name].n_unique() == cases == table[[name, input]].n_unique()):
            return replace(guess, columns={"id": name} | guess.columns)
    return replace(guess, no_ids=candidates)


def _with_guessed_outputs(
    table: TextTable, guess: Guess, texts: Sequence[str], free: Sequence[str], *, inputs_vary: bool
) -> Guess:
    usual = filled_columns(table, "output", set(table.columns) - set(free))
    names = [name for name in headers(table) if name in (*usual, *texts)]
    faults = {
        name: why_no_output(
            table[name], is_named_so=bool(_PLAINLY_OUTPUT.fullmatch(fold(name))), inputs_vary=inputs_vary
        )
        for name in names
    }
    like_outputs = [name for name in names if name in usual or _OUTPUT.search(fold(name))]
    guess = Guess(
        guess.columns, open=guess.open, refused={name: why for name in like_outputs if (why := faults[name])}
    )
    sound = [name for name in names if not faults[name]]
    varied = [name for name in sound if table[name].n_unique() > table.height / 2]
    outputs = [name for name in sound if name in like_outputs]
    # Beside a plainly named output, `answer_notes` or `response_reasoning` is about it, and no system.
    plain = [
        name for name in outputs if _PLAINLY_OUTPUT.fullmatch(fold(name)) or _OF_A_SYSTEM.search(fold(name))
    ]
    outputs = plain or outputs or [name for name in varied if _OF_A_SYSTEM.search(fold(name))]
    if len(outputs) > 1 and not set(outputs) <= set(usual):
        return Guess(guess.columns, _system_names(outputs), guess.open, guess.refused)
    if len(outputs) == 1:
        return _with_one_output(table, guess, outputs[0], free)
    candidates = outputs or [*varied, *_text_paths(table, [name for name in names if faults[name] == "JSON"])]
    if not candidates:
        raise TableError(
            "cannot tell which columns hold the input and the outputs. "
            + "".join(f"'{name}' holds {why}. " for name, why in guess.refused.items())
            + "Name them, as in --input COLUMN --output OLD --output NEW. "
            f"{_available(headers(table))} If it holds only inputs, say what to run on them: "
            "--model with a --prompt for each version, --python, --command or --url."
        )
    return Guess(guess.columns | {"output": OPEN}, {}, {**guess.open, "output": candidates}, guess.refused)


def _with_one_output(table: TextTable, guess: Guess, output: str, free: Sequence[str]) -> Guess:
    like_systems = [
        name
        for name in free
        if name != output
        and SYSTEM_WORDS.search(fold(name))
        and 1 < table[name].drop_nulls().n_unique() <= 50
        if (table[name].str.len_chars() <= 100).all() and not table[name].has_nulls()
    ]
    columns = guess.columns | ({} if filled_columns(table, "output") == [output] else {"output": output})
    if like_systems and not filled_columns(table, "system"):
        columns["system"] = like_systems[0]
    return Guess(columns, {}, guess.open, guess.refused)


def _input_candidates(table: TextTable, texts: Sequence[str]) -> list[str]:
    """One, where the names and the cells leave no doubt."""
    texts = [name for name in texts if is_prose(table[name]) and not _OF_A_SYSTEM.search(fold(name))]
    objects = [name for name in texts if isinstance(decoded(table[name].drop_nulls()[0]), dict)]
    texts = [name for name in texts if name not in objects]
    varied = [name for name in texts if table[name].n_unique() > 1] or texts
    return [name for name in varied if _INPUT.search(fold(name))] or [*varied, *_text_paths(table, objects)]


def _text_paths(table: TextTable, columns: Sequence[str]) -> list[str]:
    """Into the JSON of these columns, the longest texts first."""

    def texts() -> Iterator[tuple[str, str]]:
        for name in columns:
            found = leaves(decoded(table[name].drop_nulls()[0]), key_path(name))
            yield from ((path, value) for path, value in found if isinstance(value, str))

    return [path for path, _ in sorted(texts(), key=lambda each: -len(each[1]))[:_MOST_CANDIDATES]]


def _available(names: Sequence[str]) -> str:
    return f"Available: {', '.join(names[:20])}."


def likely_field(column: str) -> str | None:
    """What a column that is not used may be meant as."""
    return next((field for field, words in _LIKELY_FIELDS.items() if re.search(words, fold(column))), None)


def is_of_one_system(column: str, systems: Collection[str]) -> bool:
    return bool(_OF_ONE_SYSTEM.search(column)) and any(fold(system) in fold(column) for system in systems)


def other_uses(names: Sequence[str]) -> dict[str, str]:
    """By use, the column whose name says so: `tools`, `relevant`, `required` or `policy`."""
    return {
        use: name
        for use, words in _OTHER_USES.items()
        for name in names[::-1]
        if re.fullmatch(words, fold(name))
    }


def looks_like_output(column: str) -> bool:
    return bool(_OUTPUT.search(fold(column))) and not _REFERENCE.search(fold(column))


def guess_baseline(systems: Sequence[str]) -> str:
    """`current` is the old one beside `new`, and the new one beside `last`."""
    for words in (_EARLIER_WORDS, "current"):
        if old := [name for name in systems if re.search(rf"(?<![a-z])(?:{words})", name.lower())]:
            return old[0]
    return systems[0]


def _system_names(outputs: Sequence[str]) -> dict[str, str]:
    """Each column without the word that they share: summary_v1 and summary_v2 give v1 and v2."""
    short = [re.sub(rf"(?i)[\s_\-（(の]*(?:{_OUTPUT_WORDS})[\s_\-（(]*|[)）]$", "", name) for name in outputs]
    short = [
        re.sub(r"\W+", "_", name).strip("_")
        if (is_path(column) and "[" in column) or name[:1] == "."
        else name
        for name, column in zip(short, outputs, strict=True)
    ]
    return dict(zip(short if all(short) and len(set(short)) == len(short) else outputs, outputs, strict=True))
