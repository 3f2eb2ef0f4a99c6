"""A first guess at which column holds what, for `shinpan init`."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from shinpan.data.cases.cell_kinds import MODEL_NAME, is_prose, is_text, why_no_output
from shinpan.data.cases.fields import FIELDS, OPEN, filled_columns
from shinpan.data.cases.made_ids import SYSTEM_WORDS
from shinpan.data.cases.paths import decoded, is_path, keys_in
from shinpan.data.column_names import ALIASES, require_column
from shinpan.data.table_errors import TableError
from shinpan.data.text_table import TextTable, headers
from shinpan.nested_cells import key_path, leaves
from shinpan.suite.keys import CaseField
from shinpan.text import fold, words_of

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
