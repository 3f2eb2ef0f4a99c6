"""A first guess at which column holds what, for `shinpan init`."""

import re
from collections.abc import Sequence

from shinpan.data.cases.layouts import FIELDS
from shinpan.data.column_names import ALIASES, field_columns, require_column
from shinpan.data.table_errors import TableError
from shinpan.data.text_table import TextTable, headers
from shinpan.text import fold

_OUTPUT_NAMES = ("output", "reply", "review", "translation", "返信", "翻訳", *ALIASES["output"])
_OUTPUT_WORDS = "|".join(map(fold, _OUTPUT_NAMES))
_OLD_WORDS = "old|before|baseline|current|prod|旧|現行|従来|変更前|改善前"
_VERSION = re.compile(rf"{_OLD_WORDS}|new|after|candidate|新|改善|変更後|(?:v|ver|version)\d+|[ab]$")
_OUTPUT = re.compile(rf"{_OUTPUT_WORDS}|^(?:{_VERSION.pattern})(?:版|案|prompt|model|プロンプト|モデル)?$")
_REFERENCE = re.compile("reference|expected|gold|groundtruth|human|正解|模範|参照|人手")
_SYSTEM = re.compile("model|version|variant|モデル|バージョン|版")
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
_NOT_TEXT = r"(?i)^[\d\s.,:/+\-TZ%]*$|^(true|false|a|b|tie)$"


def guess_columns(
    table: TextTable, input: str | None, outputs: Sequence[str], *, to_run: bool = False
) -> tuple[dict[str, str], dict[str, str]]:
    """A suite's `columns` and `systems`. `input` and `outputs` are columns that the user named.

    With systems `to_run`, no column is guessed to be an output.
    """
    names = headers(table)
    outputs = [require_column(names, name, "--output") for name in outputs]
    columns = {"input": require_column(names, input, "--input")} if input else {}
    free = [name for name in names if name not in (*outputs, *columns.values())]
    free.sort(key=lambda name: -table[name].str.len_chars().sum())  # the longest texts first
    usual = {field: field_columns(free, field) for field in FIELDS if field not in ("output", *columns)}
    columns |= {field: found[0] for field, found in usual.items() if len(found) > 1}
    taken = {name for found in usual.values() for name in found}
    taken |= {*other_uses(names).values(), *filter(_OF_ONE_SYSTEM.search, names)}
    texts = [name for name in free if name not in taken and not table[name].str.contains(_NOT_TEXT).all()]
    references = [name for name in texts if _REFERENCE.search(fold(name))]
    if references and not usual["reference"]:
        columns["reference"] = references[0]
    texts = [name for name in texts if name not in references]
    like_outputs = {*field_columns(free, "output"), *(name for name in texts if _OUTPUT.search(fold(name)))}
    given, outputs = outputs, outputs or [name for name in names if name in like_outputs]
    texts = [name for name in texts if name not in outputs]
    if texts and not (input or usual["input"]):
        columns["input"] = texts.pop(0)
    has_input, available = columns.get("input") or usual["input"], f"Available: {', '.join(names[:20])}."
    if to_run and not has_input:
        raise TableError(f"cannot tell which column holds the input. Name it with --input. {available}")
    if to_run:
        return columns, _system_names(given)
    varied = (name for name in names if name in texts and table[name].n_unique() > table.height / 2)
    outputs = outputs or list(varied)
    if not outputs or not has_input:
        raise TableError(
            "cannot tell which columns hold the input and the outputs. Name them, as in "
            f"--input COLUMN --output OLD --output NEW. {available} If it holds only inputs, say what to run "
            "on them: --model with a --prompt for each version, --python, --command or --url."
        )
    if len(outputs) > 1:
        return columns, _system_names(outputs)
    like_systems = [name for name in free if _SYSTEM.search(fold(name)) and 1 < table[name].n_unique() <= 50]
    if like_systems and not usual["system"]:
        columns["system"] = like_systems[0]
    return columns | ({} if field_columns(names, "output") == outputs else {"output": outputs[0]}), {}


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
    old = (name for name in systems if re.search(rf"(?<![a-z])(?:{_OLD_WORDS})", name.lower()))
    return next(old, systems[0])


def _system_names(outputs: Sequence[str]) -> dict[str, str]:
    """Each column without the word that they share: summary_v1 and summary_v2 give v1 and v2."""
    short = [re.sub(rf"(?i)[\s_\-（(の]*(?:{_OUTPUT_WORDS})[\s_\-（(]*|[)）]$", "", name) for name in outputs]
    return dict(zip(short if all(short) and len(set(short)) == len(short) else outputs, outputs, strict=True))
