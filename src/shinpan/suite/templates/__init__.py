"""The bundled suites that `shinpan init` starts from."""

import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2
from ruamel.yaml import YAML

from shinpan.nested_cells import as_text
from shinpan.suite.yaml_file import read_yaml
from shinpan.text import Language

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
_RULE = re.compile(
    r"^  #.*\n(  - .*\n    check: .*\n)    max_failures: 0\n", re.MULTILINE
)  # with its comment


def suite_text(
    template: str,
    language: Language,
    source: Mapping[str, object],
    baseline: str | None,
    judge: Mapping[str, object],
    *,
    runs: bool = False,
    checks: Mapping[str, object] | None = None,
    notes: Mapping[str, object] | None = None,
) -> str:
    """A commented suite. `source` holds the keys that say where the cases are, and what it `runs`.

    `checks` fills checks.jinja, whose criteria go before the template's own. `notes` are the choices left
    `open` and the columns left `unused`.
    """
    criteria = _read(language, f"{template}.yaml")
    paired = source.get("paired", True)
    if baseline is None or not paired:
        criteria = criteria.replace("\nmethod: pairwise\n", "\nmethod: score\n")
    jinja = jinja2.Environment(trim_blocks=True, keep_trailing_newline=True)
    if (checks or {}).get("is_rule_broken"):
        criteria = _RULE.sub(r"\1", criteria)
    if added := jinja.from_string(_read(language, "checks.jinja")).render(checks or {}):
        criteria = criteria.replace("\ncriteria:\n", f"\ncriteria:\n{added}")
    return jinja.from_string(_read(language, "suite.jinja")).render(
        schema=SCHEMA_FILE,
        source=_as_yaml(source),
        baseline=baseline and _as_yaml({"baseline": baseline}),
        judge=_as_yaml({"judge": judge}),
        criteria=criteria,
        runs=runs,
        paired=paired,
        sample=source.get("sample"),
        **(notes or {}),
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


def _read(language: Language, name: str) -> str:
    return (_FOLDER / language / name).read_text(encoding="utf-8")


def _as_yaml(settings: Mapping[str, object]) -> str:
    text = io.StringIO()
    YAML().dump(dict(settings), text)
    return text.getvalue()
