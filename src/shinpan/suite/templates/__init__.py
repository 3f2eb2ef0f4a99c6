"""The bundled suites that `shinpan init` starts from."""

import io
import json
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
from ruamel.yaml import YAML

from shinpan.cases import Case
from shinpan.nested_cells import as_text
from shinpan.origins import FROM_DOCUMENTS
from shinpan.suite.yaml_file import read_yaml
from shinpan.text import Language, fold

TEMPLATES = (
    "general",
    "call-summary",
    "summary",
    "rag-answer",
    "agent",
    "translation",
    "customer-reply",
    "code-review",
)
SCHEMA_FILE = "shinpan.schema.json"

_FOLDER = Path(__file__).parent
# A criterion that is a rule, after its comment.
_RULE = re.compile(r"^  #.*\n(  - .*\n    check: .*\n)    max_failures: 0\n", re.MULTILINE)
_KANA = re.compile("[ぁ-ヿ]")
# The first template whose words are in the headers is taken.
_HEADER_WORDS = {
    "call-summary": "(?=.*(transcript|通話|書き起こし|文字起こし))(?=.*(summary|要約))",
    "summary": "summary|要約",
    "translation": "translation|翻訳|訳文",
    "code-review": "(?=.*(diff|patch|差分))(?=.*(review|レビュー))",
    "customer-reply": "reply|返信",
}


def template_for(cases: Sequence[Case], uses: Collection[str]) -> str:
    """Choose the template that fits the cases. `uses` says what their further columns are for."""
    turns = (turn for case in cases for output in case.outputs.values() for turn in output.turns)
    if "tools" in uses or any(turn.calls for turn in turns):
        return "agent"
    if any(case.model_origin == FROM_DOCUMENTS and case.reference for case in cases):
        return "documents"
    is_a_retriever = "relevant" in uses and not any(case.outputs for case in cases)  # it will return passages
    if is_a_retriever or any(case.context or any(map(case.context_of, case.outputs)) for case in cases):
        return "rag-answer"
    names = " ".join(map(fold, cases[0].columns))
    return next((template for template, words in _HEADER_WORDS.items() if re.search(words, names)), "general")


def language_of(texts: Sequence[str]) -> Language:
    return "ja" if sum(bool(_KANA.search(text)) for text in texts) > len(texts) / 2 else "en"


def suite_text(
    template: str | None,
    language: Language,
    source: Mapping[str, Any],
    baseline: str | None,
    judge: Mapping[str, object],
    **values: object,
) -> str:
    """Return a commented suite. `source` has the keys that say where the cases are, and what runs on them.

    `values` fill checks.jinja, whose criteria go before the template's own, and the notes of suite.jinja.
    With no `template`, those criteria are the only ones.
    """
    criteria = _read(language, f"{template}.yaml") if template else "\ncriteria:\n"
    paired = source.get("paired", True)
    if baseline is None or not paired:
        criteria = criteria.replace("\nmethod: pairwise\n", "\nmethod: score\n")
    jinja = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    jinja.filters["quoted"] = quoted
    if values.get("is_rule_broken"):
        criteria = _RULE.sub(r"\1", criteria)
    checks = _read(language, "expected.jinja") + _read(language, "checks.jinja")
    if added := jinja.from_string(checks).render(values):
        criteria = criteria.replace("\ncriteria:\n", f"\ncriteria:\n{added}")
    return jinja.from_string(_read(language, "suite.jinja")).render(
        schema=SCHEMA_FILE,
        source=_as_yaml(source),
        baseline=baseline and _as_yaml({"baseline": baseline}),
        judge=judge and _as_yaml({"judge": judge}),
        criteria=criteria.lstrip("\n"),
        runs=not all(isinstance(each, str) for each in source.get("systems", {}).values()),
        paired=paired,
        sample=source.get("sample"),
        **values,
    )


def template_keys(template: str, language: Language) -> dict[str, Any]:
    """Return a template's criteria and the keys that go with them, for one system alone."""
    keys: dict[str, Any] = read_yaml(_FOLDER / language / f"{template}.yaml")
    method = keys.pop("method").replace("pairwise", "score")
    criteria = [each if "check" in each else {"method": method} | each for each in keys["criteria"]]
    return keys | {"criteria": criteria}


def example_rows(template: str, language: Language) -> list[dict[str, str]]:
    rows = read_yaml(_FOLDER / language / "examples.yaml")[template]
    return [
        {"id": str(number)} | {name: as_text(cell) for name, cell in row.items()}
        for number, row in enumerate(rows, 1)
    ]


def quoted(name: str) -> str:
    """Quote a column's name for YAML, in such a way that it cannot end a comment."""
    return json.dumps(name, ensure_ascii=not name.isprintable())


def _read(language: Language, name: str) -> str:
    return (_FOLDER / language / name).read_text(encoding="utf-8")


def _as_yaml(settings: Mapping[str, object]) -> str:
    text = io.StringIO()
    YAML().dump(dict(settings), text)
    return text.getvalue()
