"""Which column of a file of cases holds what: by its name and its cells, by a path, or by `init`'s guess."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, get_args

import jmespath
import polars as pl
from jmespath.exceptions import JMESPathError

from shinpan.conversations import conversation_in
from shinpan.data.table import (
    ALIASES,
    ROW,
    TableError,
    TextTable,
    cell_text,
    field_columns,
    find_columns,
    first_column,
    headers,
    require_column,
)
from shinpan.errors import choices_hint
from shinpan.judgments import MEASURE
from shinpan.nested_cells import decoded, key_path, leaves
from shinpan.origins import FROM_DOCUMENTS, MODEL_ORIGINS, names_an_origin
from shinpan.suite.schema import CaseField
from shinpan.text import fold, short, words_of

FIELDS: tuple[CaseField, ...] = get_args(CaseField)
OPEN = "?"  # what `init` writes in place of a column that it cannot tell
SIDES = {"a": "output_a", "b": "output_b"}
ONLY_SYSTEM = "output"  # the name of a system that has none
_SYSTEM_WORDS = re.compile("model|version|variant|generator|モデル|バージョン|版")

_BLANK = r"^\s*(?:\[\s*\]|\{\s*\})?\s*$"
_PATH_SIGNS = re.compile(r"[.\[|(]")
_MOST_KEYS = 20
_CITATIONS = ("quote", "source", "quote2", "source2")  # of a case that was written from documents

# What a column's cells are, whatever its name suggests.
_MODEL_NAME = "gpt|claude|gemini|gemma|llama|mi[sx]tral|qwen|deepseek|sonnet|haiku|vicuna|swallow|grok"
_ROWS_TO_TELL = 500
_NOT_TEXT = r"(?i)^[\d\s.,:/+\-TZ%]*$|^(true|false|a|b|tie)$"
_ONE_WORD = r"^[!-~]+$"
_RANDOM = r"^(?:[a-zA-Z]+[-_])?(?:[0-9a-f-]{12,}|[a-zA-Z0-9]*(?:\d[a-zA-Z]|[a-z][A-Z])[a-zA-Z0-9]{6,})$"
_ABOUT_AN_OUTPUT = re.compile(
    "(ids?|key|hash|name|time|timestamp|date|type|status|format|lang|language|source|url|path|file)$|"
    "model|generator|engine|provider|モデル"
)
_REPLY_KEYS = {"choices", "candidates", "usage", "usageMetadata", "status_code", "stop_reason", "stopReason"}

# What a column's name suggests.
_OUTPUT_NAMES = ("output", "reply", "review", "translation", "completion", "prediction", "返信", "翻訳")
_OUTPUT_WORDS = "|".join(map(fold, (*_OUTPUT_NAMES, *ALIASES["output"])))
_OLD_WORDS = "old|before|baseline|current|prod|旧|現行|従来|変更前|改善前"
_VERSION = re.compile(rf"{_OLD_WORDS}|new|after|candidate|新|改善|変更後|(?:v|ver|version)\d+|[ab]$")
_OUTPUT = re.compile(rf"{_OUTPUT_WORDS}|^(?:{_VERSION.pattern})(?:版|案|prompt|model|プロンプト|モデル)?$")
_REFERENCE = re.compile("reference|expected|gold|groundtruth|human|正解|模範|参照|人手")
_CLASSES = re.compile("(true|gold|expected|correct)?(label|class|intent)|(正解|期待する?)?(ラベル|クラス)")
_PREDICTED = re.compile("pred(icted)?(label|class|intent)?|予測(ラベル|クラス|結果)?")
_PLAINLY_OUTPUT = re.compile(rf"(?:{_VERSION.pattern}|[ab]|版|の|{_OUTPUT_WORDS}|[\d()])+")
_OF_A_SYSTEM = re.compile(rf"{_MODEL_NAME}|^(?:model|system|モデル|システム)(?:[a-z]|\d+)$")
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


def case_fields(
    table: TextTable, named: Mapping[CaseField, str], taken: Collection[str], *, wide: bool
) -> dict[str, str]:
    """Return the column of each field that has one. `taken` are systems' columns."""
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
    if "id" not in named and _is_shared_by_cases(table, found):
        found.setdefault("group", found.pop("id"))
    return found


def _is_shared_by_cases(table: TextTable, found: Mapping[str, str]) -> bool:
    """Say whether the id column is that of something which cases share, such as a passage or a ticket.

    One id that comes again in a file of many is more likely a slip, and stays an error.
    """
    if not {"id", "input"} <= found.keys() or fold(found["id"]) == "name":
        return False
    key = key_columns(found)
    again = table.filter(table[key].is_duplicated() & table[found["id"]].is_not_null())
    if again.is_empty() or system_column(again, key, found.values()):
        return False
    inputs = pl.selectors.by_name(found["input"]).n_unique().over(pl.selectors.by_name(key))
    shared = again.filter(inputs > 1)[found["id"]]
    is_most = table.height / 2 < len(shared) < table.height
    return shared.n_unique() > 1 or is_most or found.get("group") == found["id"]


def key_columns(found: Mapping[str, str]) -> list[str]:
    """Return the columns that together name one output."""
    return list(dict.fromkeys(found[field] for field in ("id", "system", "trial") if field in found))


def system_column(rows: TextTable, key: Sequence[str], used: Collection[str]) -> str | None:
    """Find an unused column, such as `model`, that tells apart all the rows which share their `key`."""
    free = (name for name in headers(rows) if name not in used and _SYSTEM_WORDS.search(fold(name)))
    return next((name for name in free if not rows[[*key, name]].is_duplicated().any()), None)


def filled_columns(table: TextTable, field: str, used: Collection[str] = ()) -> list[str]:
    """Return a field's columns among those that hold something, so that an empty one never wins."""
    used = {*used, *(provenance_columns(table) if field == "input" else ())}
    columns = [name for name in headers(table) if name not in used]
    while found := field_columns(columns, field):
        if filled := [name for name in found if is_filled(table[name])]:
            return filled
        columns = [name for name in columns if name not in found]
    return []


def provenance_columns(table: TextTable) -> list[str]:
    """Return the columns that say where model-written cases came from. They are for people to read."""
    origins = [
        name for name in headers(table) if names_an_origin(name) and table[name].is_in(MODEL_ORIGINS).any()
    ]
    is_from_documents = any((table[name] == FROM_DOCUMENTS).any() for name in origins)
    return [
        *origins,
        *(name for name in headers(table) if is_from_documents and fold(name) in _CITATIONS),
    ]


def is_filled(cells: pl.Series) -> bool:
    return any(not part.str.contains(_BLANK).all() for part in (cells.head(100), cells))


def has_sides(table: TextTable) -> bool:
    return len(find_columns(headers(table), SIDES.values())) == len(SIDES)


def measure_column(columns: Sequence[str], measure: str, system: str, *, shared: bool) -> str | None:
    """Find `NAME_SYSTEM`, or else `NAME` unless the row is `shared`. Either may start with `measure_`."""
    names = [f"{measure}_{system}", f"{system}_{measure}", *([] if shared else [measure])]
    return first_column(columns, [*(MEASURE + name for name in names), *names])


def absent_field(field: str, columns: Sequence[str]) -> TableError:
    usual = ", ".join(ALIASES[field][:5])
    remedy = "systems: {old: COLUMN, new: COLUMN}" if field == "output" else f"columns: {{{field}: COLUMN}}"
    return TableError(
        f"no column holds the {field}. Call one '{field}' (or {usual}), or name it in the suite, "
        f"as in `{remedy}`. {choices_hint(field, columns)}"
    )


def is_path(name: str) -> bool:
    """Say whether a name may be a JMESPath expression, into nested JSON or into JSON that a cell holds."""
    return bool(_PATH_SIGNS.search(name))


def keys_in(path: str) -> set[str]:
    """Return every key that a path names, at any depth. One that is not valid names none."""
    try:
        return set(_fields(jmespath.compile(path).parsed))
    except (JMESPathError, RecursionError):
        return set()


def _fields(node: Mapping[str, Any]) -> Iterator[str]:
    if node["type"] == "field":
        yield node["value"]
    for child in node["children"]:
        yield from _fields(child) if isinstance(child, dict) else ()


def decoded_rows(table: TextTable, keys: Collection[str]) -> Iterator[dict[str, Any]]:
    """Yield each row's number and its cells under `keys`, with lists and objects decoded."""
    names = [name for name in headers(table) if name in keys]
    for number, *cells in table.select(pl.selectors.by_name(ROW, *names)).iter_rows():
        yield {ROW: number} | {name: decoded(cell) for name, cell in zip(names, cells, strict=True)}


def path_column(table: TextTable, path: str) -> pl.Series:
    """Evaluate a path on each row. The cell is null where it matches nothing."""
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


def _is_text(cells: pl.Series) -> bool:
    """Say whether a column holds more than numbers, dates or verdicts."""
    return is_filled(cells) and not cells.str.contains(_NOT_TEXT).all()


def is_prose(cells: pl.Series) -> bool:
    """Say whether a column holds text that a judge could use: not ids, and not names."""
    return _is_text(cells) and not _names_or_ids(cells)


def _names_or_ids(cells: pl.Series) -> str | None:
    head = cells.drop_nulls().head(_ROWS_TO_TELL)
    if not head.str.contains(_ONE_WORD).all() or head.str.contains(r"^[\[{]").all():
        return None
    if head.str.contains(rf"(?i)(?:{_MODEL_NAME})[\w.]*[-.\d]").all():
        return "names of models"
    is_random = head.n_unique() == len(head) and head.str.contains(_RANDOM).sum() > len(head) / 2
    return "ids or names" if is_random or _ABOUT_AN_OUTPUT.search(fold(cells.name)) else None


def _why_no_output(cells: pl.Series, *, is_named_so: bool, inputs_vary: bool) -> str | None:
    """Say what a column holds in place of outputs. Under an output's usual name, JSON may be the answer."""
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
    """Guess, for `shinpan init`, the columns that neither the user nor the file's shape has named.

    The user named `input` and `outputs`, and the shape `implied`. With systems `to_run`, none is an output.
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
    if len(ids := [each for each in usual.get("id", ()) if fold(each) != "name"]) > 1:
        columns["id"] = ids[0]
    taken = {name for found in usual.values() for name in found}
    taken |= {*other_uses(names).values(), *filter(_OF_ONE_SYSTEM.search, names), *provenance_columns(table)}
    like_ids = [name for name in names if name in free and name not in taken and _looks_like_id(name)]
    texts = [name for name in free if name not in (*taken, *like_ids) and _is_text(table[name])]
    references = [name for name in texts if _REFERENCE.search(fold(name)) and is_prose(table[name])]
    answers = [name for name in references if "context" not in fold(name)]
    if answers and usual.get("reference") == []:
        columns["reference"] = answers[0]
    texts = [name for name in texts if name not in references]
    inputs = [implied["input"]] if "input" in implied else [columns["input"]] if input else usual["input"]
    classes = [*usual.get("reference", ()), *filter(looks_like_classes, free)]
    predicted = [] if to_run else _predictions(table, [name for name in free if name not in taken], classes)
    if not inputs:
        others = [name for name in texts if to_run or not (looks_like_output(name) or name in predicted)]
        inputs = _input_candidates(table, [name for name in others if name not in classes] or others)
        columns["input"] = inputs[0] if len(inputs) == 1 else OPEN
    if not inputs:
        raise TableError(f"no column holds text for an input. Name one with --input. {_available(names)}")
    guess = Guess(columns, open={"input": inputs} if columns.get("input") == OPEN else {})
    if to_run or len(outputs) > 1:
        guess = replace(guess, systems=_system_names(outputs))
    elif outputs or "output" in implied:
        guess = _with_one_output(table, guess, outputs[0] if outputs else "output", free)
    else:
        others = [name for name in names if name in texts and name != columns.get("input")]
        if not any(name in predicted or looks_like_output(name) for name in others):
            others += predicted  # beside outputs of text, such numbers are more likely people's marks
        inputs_vary = inputs[0] not in table or table[inputs[0]].n_unique() > 1
        guess = _with_guessed_outputs(table, guess, others, free, inputs_vary=inputs_vary)
    return guess if usual.get("id", True) else _with_id(table, guess, like_ids, inputs[0])


def _predictions(table: TextTable, names: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Find outputs that hold the values of a column of `classes`, which may be numbers or true and false."""

    def values(name: str) -> pl.Series:
        return table[name].drop_nulls().str.to_lowercase().str.strip_chars().str.replace(r"\.0$", "")

    known = {each for name in classes for each in values(name)}
    named_so = (name for name in names if looks_like_output(name) or _PREDICTED.fullmatch(fold(name)))
    return (
        [name for name in named_so if 2 * values(name).is_in(list(known)).sum() > table.height]
        if known
        else []
    )


def _looks_like_id(column: str) -> bool:
    """Say whether a column is named like 受付No., 問い合わせ番号 or ticket_id."""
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
        name: _why_no_output(
            table[name], is_named_so=bool(_PLAINLY_OUTPUT.fullmatch(fold(name))), inputs_vary=inputs_vary
        )
        for name in names
    }
    like_outputs = [
        name
        for name in names
        if name in usual or _OUTPUT.search(fold(name)) or _PREDICTED.fullmatch(fold(name))
    ]
    guess = replace(guess, refused={name: why for name in like_outputs if (why := faults[name])})
    sound = [name for name in names if not faults[name]]
    varied = [name for name in sound if table[name].n_unique() > table.height / 2]
    outputs = [name for name in sound if name in like_outputs]
    # Beside a plainly named output, `answer_notes` or `response_reasoning` is about it, and no system.
    plain = [
        name for name in outputs if _PLAINLY_OUTPUT.fullmatch(fold(name)) or _OF_A_SYSTEM.search(fold(name))
    ]
    outputs = plain or outputs or [name for name in varied if _OF_A_SYSTEM.search(fold(name))]
    if len(outputs) > 1 and not set(outputs) <= set(usual):
        return replace(guess, systems=_system_names(outputs))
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
    return replace(guess, columns=guess.columns | {"output": OPEN}, open={**guess.open, "output": candidates})


def _with_one_output(table: TextTable, guess: Guess, output: str, free: Sequence[str]) -> Guess:
    def names_systems(cells: pl.Series) -> bool:
        return not cells.has_nulls() and 1 < cells.n_unique() <= 50 and (cells.str.len_chars() <= 100).all()

    named_so = (name for name in free if name != output and _SYSTEM_WORDS.search(fold(name)))
    system = next((name for name in named_so if names_systems(table[name])), None)
    columns = guess.columns | ({} if filled_columns(table, "output") == [output] else {"output": output})
    if system and not filled_columns(table, "system"):
        columns["system"] = system
    return replace(guess, columns=columns)


def _input_candidates(table: TextTable, texts: Sequence[str]) -> list[str]:
    """Return the columns or paths that may hold the input: one, where names and cells leave no doubt."""
    texts = [name for name in texts if is_prose(table[name]) and not _OF_A_SYSTEM.search(fold(name))]
    objects = [name for name in texts if isinstance(decoded(table[name].drop_nulls()[0]), dict)]
    texts = [name for name in texts if name not in objects]
    varied = [name for name in texts if table[name].n_unique() > 1] or texts
    return [name for name in varied if _INPUT.search(fold(name))] or [*varied, *_text_paths(table, objects)]


def _text_paths(table: TextTable, columns: Sequence[str]) -> list[str]:
    """Return the paths to the texts in these columns' JSON, the longest first."""
    found = (
        leaf for name in columns for leaf in leaves(decoded(table[name].drop_nulls()[0]), key_path(name))
    )
    lengths = {path: len(value) for path, value in found if isinstance(value, str)}
    return sorted(lengths, key=lambda path: -lengths[path])[:_MOST_CANDIDATES]


def _available(names: Sequence[str]) -> str:
    return f"Available: {', '.join(names[:20])}."


def _system_names(outputs: Sequence[str]) -> dict[str, str]:
    """Name each column without the word that they share: summary_v1 and summary_v2 give v1 and v2."""

    def name_of(column: str) -> str:
        name = re.sub(rf"(?i)[\s_\-（(の]*(?:{_OUTPUT_WORDS})[\s_\-（(]*|[)）]$", "", column)
        return re.sub(r"\W+", "_", name).strip("_") if "[" in column or name[:1] == "." else name

    names = list(map(name_of, outputs))
    return dict(zip(names if all(names) and len(set(names)) == len(names) else outputs, outputs, strict=True))


def likely_field(column: str) -> str | None:
    """Return the field that an unused column may be meant as."""
    return next((field for field, words in _LIKELY_FIELDS.items() if re.search(words, fold(column))), None)


def is_of_one_system(column: str, systems: Collection[str]) -> bool:
    return bool(_OF_ONE_SYSTEM.search(column)) and any(fold(system) in fold(column) for system in systems)


def other_uses(names: Sequence[str]) -> dict[str, str]:
    """Return, by use, the column whose name says so: `tools`, `relevant`, `required` or `policy`."""
    return {
        use: name
        for use, words in _OTHER_USES.items()
        for name in names[::-1]
        if re.fullmatch(words, fold(name))
    }


def looks_like_classes(column: str) -> bool:
    return bool(_CLASSES.fullmatch(fold(column)))


def looks_like_output(column: str) -> bool:
    return bool(_OUTPUT.search(fold(column))) and not _REFERENCE.search(fold(column))


def guess_baseline(systems: Sequence[str]) -> str:
    """Guess the old system. `current` is the old one beside `new`, and the new one beside `last`."""
    for words in (_EARLIER_WORDS, "current"):
        if old := [name for name in systems if re.search(rf"(?<![a-z])(?:{words})", name.lower())]:
            return old[0]
    return systems[0]
