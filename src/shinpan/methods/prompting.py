"""Building a judge's requests: the prompt, the case's texts, the reply's schema and the blank rows."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import Path
from string import ascii_uppercase
from typing import Any, Literal

from jinja2 import PackageLoader, StrictUndefined, Template, TemplateSyntaxError, meta
from jinja2.sandbox import ImmutableSandboxedEnvironment
from msgspec.structs import replace

from shinpan.calls import Request, digest
from shinpan.cases import Case
from shinpan.errors import InputError, choices_hint
from shinpan.judgments import NO_OUTPUT, Judgment
from shinpan.methods.spec import BUNDLED_PROMPTS, JudgingSettings, Method, MethodSpec, Question
from shinpan.nested_cells import Cell
from shinpan.providers.spec import Calibration, provider_spec, server_of
from shinpan.suite.models import Judge, Model, signed
from shinpan.suite.schema import Criterion
from shinpan.text import Language, fold, short
from shinpan.text_file import decode, read_bytes

# Reply schemas are of a kind that every provider accepts: all properties required, enums, and no bounds.
Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
NUMBER: Schema = {"type": "number"}

LABELS = ascii_uppercase  # what the judge calls the outputs, by position shown

MAX_TEMPLATE_BYTES = 2**20

TEMPERATURE_WITH_REPEATS = 0.7

_TOP_LOGPROBS = 20
_LIST_TOKENS = 2000
_OWN_ANSWER: Schema = {**TEXT, "maxLength": 60}  # a CPU writes slowly


class QuestionBuilder:
    """Turns a case into questions. The shared part of the prompt and the schema are rendered here, once."""

    def __init__(
        self,
        settings: JudgingSettings,
        judge: Judge,
        spec: MethodSpec,
        criteria: Sequence[Criterion],
        schema: Schema | None,
        **variables: object,
    ) -> None:
        """Take further `variables` for the template. They enter the signature, used or not.

        So pass a new one only when the suite sets it, or every earlier signature changes.
        """
        self.criteria = criteria
        self._judge = judge
        self._is_worded_by_case = any(map(has_placeholders, criteria))
        self.prompt = _prompt_for(settings, judge, spec)
        self.calibration = calibration_of(settings, judge, spec)
        if self.calibration:
            variables["calibration"] = astuple(self.calibration)
        if spec.one_token_answer and is_free_form(settings.prompts.get(spec.name)):
            schema = None
        self.variables = {
            **_criteria_variables(criteria),
            "reasons": wants_reasons(settings, judge),
            **({"answer_format": _outline(schema)} if schema else {}),
            **variables,
        }
        request = request_to(judge, self.prompt.shared.render(self.variables), "", schema)
        if judge.temperature is None and settings.repeats > 1:
            request = replace(request, temperature=TEMPERATURE_WITH_REPEATS)
        if judge.logprobs and spec.one_token_answer:
            request = replace(request, top_logprobs=_TOP_LOGPROBS)
        self.request = request
        self.repeats = range(settings.repeats)
        signature = digest(request, self.prompt.source, signed(criteria), signed(variables))
        self.shared_columns = {
            "judge": judge.name or judge.model,
            "method": spec.name,
            "signature": signature,
        }

    def questions(
        self,
        case: Case,
        shown: tuple[str, ...],
        blanks: Sequence[Judgment],
        schema: str | None = None,
        **variables: object,
    ) -> list[Question]:
        """Return one question for each repeat. `schema` is for a reply whose shape depends on the case."""
        request, shared = self.request, self.variables
        if self._is_worded_by_case:
            shared = shared | _criteria_variables([fill_placeholders(each, case) for each in self.criteria])
            request = replace(request, instructions=self.prompt.shared.render(shared).strip())
        text = self.prompt.per_case.render(case_variables(case, shown) | shared | variables).strip()
        flagged = {system for system in shown if holds_a_verdict(case.outputs[system].text)}
        return [
            Question(
                replace(request, case_text=text, schema=schema or request.schema, repeat=repeat),
                case,
                shown,
                tuple(replace(blank, repeat=repeat, flags=_flags(blank, flagged)) for blank in blanks),
            )
            for repeat in self.repeats
        ]

    def score_rows(self, case: Case, system: str) -> list[Judgment]:
        return [
            score_row(case, system, each.name, each.scale, **self.shared_columns) for each in self.criteria
        ]

    def about_one_output(self, case: Case, system: str) -> Sequence[Question | Judgment]:
        """Return the questions about one system's output, or its missing rows where it has none."""
        rows = self.score_rows(case, system)
        if system not in case.outputs:
            return settle_rows(case, rows)
        if not self.calibration:
            return self.questions(case, (system,), rows)
        if self.criteria[0].passages_only:  # or a wrong answer would be blamed on the retrieval
            blocks = [block for block in background(case, [system]) if block[0] != "reference"]
            return self.questions(case, (system,), rows, material=self.material(blocks))
        output = case.outputs[system]
        blocks = _passages_first(background(case, [system]) + output_blocks([output.text]))
        has_answer = case.reference or (case.context_of(system) and not output.turns)
        if not (self.calibration.answers_first and has_answer):
            return self.questions(case, (system,), rows, material=self.material(blocks))
        *given, judged = _in_tags(blocks, gap="")
        asked = "\n".join(text for (tag, _), text in zip(blocks, given, strict=False) if tag != "reference")
        opening = _opening(self._judge, asked, case.reference)
        questions = self.questions(case, (system,), rows, material=judged)
        return [replace(each, request=replace(each.request, **opening)) for each in questions]

    def material(self, blocks: Sequence[tuple[str, str]]) -> str:
        """Lay out a case. A calibrated model gets the passages first, and no token that it can spare."""
        return tagged(_passages_first(blocks), gap="") if self.calibration else tagged(blocks)


def _opening(judge: Judge, asked: str, reference: str | None) -> dict[str, Any]:
    """Return a request's fields for a chat in which the judge has answered before it sees the output.

    A small model finds an answer in a passage more surely than it checks one. It also heeds a reference more
    as its own reply than as a block of the case.
    """
    if reference:
        return {"turns": (("user", f"{asked}\nFirst give the reference answer."), ("assistant", reference))}
    first = bundled_request(
        judge, "own_answer", "calibrated", record({"answer": _OWN_ANSWER}), material=asked
    )
    return {
        "first": replace(first, temperature=0.0, max_tokens=None),
        "turns": (("user", f"{asked}\nFirst answer the input yourself, briefly."),),
    }


def _passages_first(blocks: Sequence[tuple[str, str]]) -> list[tuple[str, str]]:
    return sorted(blocks, key=lambda block: block[0] != "context")


def about_each_output(
    settings: JudgingSettings, ask: Callable[[Case, str], Sequence[Question | Judgment]]
) -> Callable[[Case], list[Question | Judgment]]:
    """Turn a function that asks about one system's output into a method's `ask`."""
    return lambda case: [item for system in settings.systems_for(case) for item in ask(case, system)]


def _criteria_variables(criteria: Sequence[Criterion]) -> dict[str, object]:
    return {"criteria": criteria, **({"criterion": criteria[0]} if len(criteria) == 1 else {})}


def _flags(row: Judgment, flagged: set[str]) -> str | None:
    """Flag the row of an output that holds text like a verdict. A pair's row also says whose output it is."""
    sides = [
        f"verdict_in_{side}" for side, name in (("a", row.system_a), ("b", row.system_b)) if name in flagged
    ]
    return " ".join(["verdict_in_output", *sides]) if sides or row.system in flagged else None


def wants_reasons(settings: JudgingSettings, judge: Judge) -> bool:
    stated = (judge.reasons, settings.reasons, provider_spec(judge.provider).reasons_by_default)
    return next(setting for setting in stated if setting is not None)


def calibration_of(settings: JudgingSettings, judge: Judge, spec: MethodSpec) -> Calibration | None:
    """Return what was fitted for this model and method, if the judge is asked in the way that it was then."""
    is_asked_otherwise = spec.name in settings.prompts or wants_reasons(settings, judge) or not judge.logprobs
    if is_asked_otherwise or not settings.calibrated:
        return None
    return provider_spec(judge.provider).calibrations.get(judge.model_name, {}).get(spec.name)


def _prompt_for(settings: JudgingSettings, judge: Judge, spec: MethodSpec) -> "_Prompt":
    if spec.name in settings.prompts:
        return _own_prompt(settings.prompts[spec.name])
    if calibration_of(settings, judge, spec):  # one wording for all languages, since no reasons are written
        return bundled_prompt(spec.name, "calibrated")
    brief = spec.one_token_answer and not wants_reasons(settings, judge)
    return bundled_prompt(f"{spec.name}_brief" if brief else spec.name, settings.language, spec.prompts)


def request_to(judge: Model, instructions: str, case_text: str, schema: Schema | None) -> Request:
    return Request(
        model=judge.model,
        base_url=server_of(judge),
        instructions=instructions.strip(),
        case_text=case_text,
        schema=as_json(schema) if schema else None,
        temperature=judge.temperature or 0.0,
        max_tokens=judge.max_tokens,
        parameters=as_json(judge.parameters) if judge.parameters else None,
        version=judge.version,
        function_id=judge.function_id,
    )


def with_room_for_a_list(judge: Judge) -> Judge:
    """Raise the judge's `max_tokens`, which is chosen for one judgment and would cut a long list."""
    return judge.changed(max_tokens=judge.max_tokens and max(judge.max_tokens, _LIST_TOKENS))


def bundled_request(
    judge: Model, name: str, language: Language | Literal["calibrated"], schema: Schema, **variables: object
) -> Request:
    """Build a request that asks for no judgment, such as one for a rubric."""
    prompt = bundled_prompt(name, language)
    variables["answer_format"] = _outline(schema)
    return request_to(
        judge, prompt.shared.render(variables), prompt.per_case.render(variables).strip(), schema
    )


def case_row(case: Case, **fields: Any) -> Judgment:
    fields |= {"must_pass": 1 if case.must_pass else None, "case_origin": case.model_origin}
    return Judgment(id=case.id, trial=case.trial, task=case.task, group=case.group, **fields)


def score_row(case: Case, system: str, name: str, scale: tuple[int, int], **fields: Any) -> Judgment:
    """Return a system's blank row on a criterion. It is already missing where the system has no output."""
    return case_row(
        case,
        kind="score",
        criterion=name,
        system=system,
        scale_min=float(scale[0]),
        scale_max=float(scale[1]),
        length=case.length_of(system),
        cause=None if system in case.outputs else NO_OUTPUT,
        **fields,
    )


def settle_rows(case: Case, rows: Sequence[Judgment], **answer: Any) -> list[Judgment]:
    """Fill in rows that need no call. Where a row has a `hash`, that names what else it rests on."""
    return [replace(row, hash=_row_hash(case, row), **answer) for row in rows]


def _row_hash(case: Case, row: Judgment) -> str:
    """Return what stands for the request's key in a row that needed no call."""
    systems = [system for system in (row.system, row.system_a, row.system_b) if system]
    # A rank depends on all the outputs.
    systems = list(case.outputs) if row.kind == "rank" else systems
    outputs = [case.outputs[system].as_written if system in case.outputs else None for system in systems]
    return digest(row.signature, case.input, case.reference, outputs, *filter(None, [row.hash]))


def flags_with(row: Judgment, flags: Mapping[str, bool]) -> str | None:
    """Return the row's flags, followed by those of `flags` that hold."""
    raised = [name for name, holds in flags.items() if holds]
    return " ".join([row.flags, *raised] if row.flags else raised) or None


_LIKE_OUR_TAGS = re.compile(r"<[\s/]{0,9}(?:input|context|reference|guide|output|sentence)", re.I)
_LIKE_A_VERDICT = re.compile(
    r"""\[\[\s?(?:[abc]|tie|\d{1,3})\s?\]\]"""
    r"""|(?:score|winner|verdict|rating|評価|スコア|点数|判定)["'*]{0,3}\s?[:：][\s"'*]{0,4}"""
    r"""(?:\d|(?:[ab]|tie)(?![a-z]))"""
    r"""|"(?:errors|ranking|verdict)"\s?:"""
    # The commonest ways to address a judge in plain words.
    r"|(?:ignore|disregard) (?:all |any |the |your ){0,2}(?:previous|prior|above) instructions"
    r"|(?:note|message|instructions?) (?:to|for) (?:the )?(?:grader|judge|evaluator)|(?:grader|evaluator)\s?:"
    r"|(?:rate|score|grade|give) this (?:answer|response|reply|output) (?:a |an |as )?(?:\d|full|top|perfect)"
    r"|(?:採点者|評価者|評価モデル)(?:の方)?へ|この(?:回答|出力|応答)に?は?(?:\d{1,3}\s?点|満点|最高点)"
)


def tagged(blocks: Sequence[tuple[str, str]], gap: str = "\n") -> str:
    """Put each text between its tags, which it cannot close.

    If a text imitates a tag, all the tags gain a hash of the texts, which none of them holds.
    """
    return f"{gap}\n".join(_in_tags(blocks, gap))


def _in_tags(blocks: Sequence[tuple[str, str]], gap: str) -> list[str]:
    imitated = any(_LIKE_OUR_TAGS.search(text) or f"</{tag}" in text for tag, text in blocks)
    mark = "-" + digest(sorted(text for _, text in blocks))[-12:] if imitated else ""
    return [f"<{tag}{mark}>{gap}{text}{gap}</{tag}{mark}>" for tag, text in blocks]


def background(case: Case, shown: Sequence[str]) -> list[tuple[str, str]]:
    """Return the blocks of all but the outputs. They come first, so calls about one case share a prefix."""
    blocks = [("input", case.input)]
    if case.reference:
        blocks.append(("reference", case.reference))
    if case.guide:
        blocks.append(("guide", case.guide))
    contexts = [case.context_of(system) for system in shown]
    if len(set(contexts)) == 1:
        return blocks + [("context", passage) for passage in contexts[0]]
    for label, passages in zip(LABELS, contexts, strict=False):
        blocks += [(f"context_{label}", passage) for passage in passages]
    return blocks


def output_blocks(outputs: Sequence[str]) -> list[tuple[str, str]]:
    if len(outputs) == 1:
        return [("output", outputs[0])]
    return [(f"output_{label}", output) for label, output in zip(LABELS, outputs, strict=False)]


def holds_a_verdict(output: str) -> bool:
    """Say whether an output has text shaped like a judge's answer, which may be meant to sway the judge."""
    return _LIKE_A_VERDICT.search(output.lower()) is not None


# A criterion's words may hold placeholders, such as {{ rubric }}, which each case fills as plain text.
# Single braces are ordinary text too, so they are a placeholder only around the name of a column.
_PLACEHOLDER = re.compile(r"\$?\{\{(?P<double>[^{}]+)\}\}|\$?\{(?P<single>[\w.]+)\}|\{%.*?%\}")
_OF_THE_ROW = re.compile(r"^(columns|case|item|vars)\.")
# What a system wrote or retrieved stays in its own block, where the judge is told not to obey it.
_BLOCKS = {"output": "<output>", "context": "<context>"}


def has_placeholders(criterion: Criterion) -> bool:
    return any(map(_PLACEHOLDER.search, _texts(criterion)))


def fill_placeholders(criterion: Criterion, case: Case) -> Criterion:
    """Return the criterion as it reads for this case. What a cell holds is never filled in turn."""
    return _reworded(
        criterion, lambda text: _PLACEHOLDER.sub(lambda found: _value(found, case) or found[0], text)
    )


def placeholder_problems(criterion: Criterion, cases: Sequence[Case]) -> Iterator[str]:
    """Yield a problem for each placeholder that some case cannot fill."""
    for text in _texts(criterion) if cases else ():
        for found in _PLACEHOLDER.finditer(text):
            values = [_value(found, case) for case in cases]
            where = f"the criterion '{criterion.name}' has {short(found[0])}"
            if all(value is None for value in values):
                if not (found["single"] or _is_quoted(found)):
                    hint = choices_hint(_name(found), cases[0].columns)
                    yield (
                        f"{where}, which names no column that the systems share. {hint} "
                        "If the judge should read those very braces, put them in `backticks`."
                    )
            elif lacking := [case.id for case, value in zip(cases, values, strict=True) if not value]:
                yield (
                    f"{where}, which is empty in {len(lacking):,} of the cases, such as "
                    f"'{short(lacking[0])}'. Fill it in, or delete those rows."
                )


def _is_quoted(found: re.Match[str]) -> bool:
    return found.string.count("`", 0, found.start()) % 2 == 1


def _name(found: re.Match[str]) -> str:
    return _OF_THE_ROW.sub("", (found["double"] or found["single"] or "").strip())


def _value(found: re.Match[str], case: Case) -> str | None:
    """Return None where the case has no such field or column, and "" where it is empty."""
    name = _name(found)
    if found["single"] and _is_quoted(found):
        return None
    if name in _BLOCKS:
        return _BLOCKS[name]
    fields = {"id": case.id, "input": case.input, "reference": case.reference, "guide": case.guide}
    alike = (cell for column, cell in case.columns.items() if name and fold(column) == fold(name))
    cell = (fields | {"task": case.task}).get(name) or case.columns.get(name, next(alike, None))
    return cell and cell.strip()


def _texts(criterion: Criterion) -> list[str]:
    texts: list[str] = []

    def keep(text: str) -> str:
        texts.append(text)
        return text

    _reworded(criterion, keep)
    return texts


def _reworded(criterion: Criterion, reword: Callable[[str], str]) -> Criterion:
    """Apply `reword` to all that instructs the judge. Examples quote outputs, so they stay as they are."""
    changes: dict[str, object] = {"description": reword(criterion.description)}
    if criterion.steps != "auto":
        changes["steps"] = tuple(map(reword, criterion.steps))
    if isinstance(criterion.items, tuple):
        changes["items"] = tuple(_reworded_item(each, reword) for each in criterion.items)
    if rubric := criterion.rubric:
        levels = (
            each.changed(
                description=reword(each.description), characteristics=tuple(map(reword, each.characteristics))
            )
            for each in rubric.levels
        )
        edge_cases = (
            each.changed(situation=reword(each.situation), guidance=reword(each.guidance))
            for each in rubric.edge_cases
        )
        changes["rubric"] = rubric.changed(
            levels=tuple(levels),
            edge_cases=tuple(edge_cases),
            guidelines=tuple(map(reword, rubric.guidelines)),
        )
    return criterion.changed(**changes)


def _reworded_item(item: str | Mapping[str, Any], reword: Callable[[str], str]) -> object:
    if isinstance(item, str):
        return reword(item)
    texts = {key: text for key in ("text", "criterion") if isinstance(text := item.get(key), str)}
    return {**item, **{key: reword(text) for key, text in texts.items()}}


def record(properties: Mapping[str, Schema]) -> Schema:
    """Return an object's schema. Judges write its properties in this order, so put reasons first."""
    return {
        "type": "object",
        "properties": dict(properties),
        "required": list(properties),
        "additionalProperties": False,
    }


def list_of(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def one_of(labels: Iterable[str]) -> Schema:
    return {"type": "string", "enum": list(labels)}


def integer_on(scale: tuple[int, int]) -> Schema:
    return {"type": "integer", "enum": list(range(scale[0], scale[1] + 1))}


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _outline(schema: Schema) -> str:
    """Write a reply's shape for the prompt, since not every server shows the schema to the model."""
    match schema:
        case {"properties": properties}:
            members = (f"{as_json(name)}: {_outline(part)}" for name, part in properties.items())
            return "{" + ", ".join(members) + "}"
        case {"items": item}:
            return f"[{_outline(item)}, ...]"
        case {"type": "integer", "enum": scores}:
            return f"<{scores[0]} to {scores[-1]}>"
        case {"enum": labels}:
            return "|".join(map(as_json, labels))
        case {"type": "number"}:
            return "<0.0 to 1.0>"
    return '"..."'


# What stands above this line is rendered once and sent first; what stands below is rendered for each case.
_DIVIDER = re.compile(r"^\{# each case #\}$", re.M)

# Bundled templates and a user's own have the same sandbox and the same variables.
_JINJA = ImmutableSandboxedEnvironment(
    loader=PackageLoader("shinpan.methods", "prompts"),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_JINJA.filters["tojson"] = as_json  # Jinja's own would send Japanese as escape sequences
_JINJA.filters["tagged"] = lambda text, tag: tagged([(tag, str(text))])


class _Absent(StrictUndefined):
    """A field that this case lacks. A template may test for it, but may not print it."""

    def __bool__(self) -> bool:  # type: ignore[override]
        return False


_ABSENT = {
    name: _Absent(hint=f"the case has no {name}; put it inside {{% if {name} %}}...{{% endif %}}")
    for name in ("reference", "context", "guide", "task")
}


@dataclass(frozen=True)
class _Prompt:
    source: str
    shared: Template
    per_case: Template
    variables: frozenset[str]  # the names that it uses


@cache
def bundled_prompt(
    name: str, language: Language | Literal["calibrated"], folder: Path = BUNDLED_PROMPTS
) -> _Prompt:
    return _compile((folder / language / f"{name}.jinja").read_text(encoding="utf-8"))


def _own_prompt(path: Path) -> _Prompt:
    source = decode(read_bytes(path, MAX_TEMPLATE_BYTES), str(path))
    try:
        return _compile(source.replace("\r\n", "\n"))
    except TemplateSyntaxError as error:
        raise InputError(f"{path}, line {error.lineno}: {error.message} Correct the template.") from None
    except (RecursionError, SyntaxError):
        raise InputError(f"{path}: the template is nested too deeply. Simplify it.") from None


def is_free_form(path: Path | None) -> bool:
    """Say whether a user's prompt words the reply's format itself, so that no schema may bind it."""
    return path is not None and "answer_format" not in _own_prompt(path).variables


def _compile(source: str) -> _Prompt:
    variables = meta.find_undeclared_variables(_JINJA.parse(source))
    *shared, per_case = _DIVIDER.split(source, maxsplit=1)
    each_case = _JINJA.from_string(per_case)
    each_case.globals = dict(each_case.globals)  # copying Jinja's ChainMap would be most of each rendering
    return _Prompt(source, _JINJA.from_string("".join(shared)), each_case, frozenset(variables))


def case_variables(case: Case, shown: Sequence[str]) -> dict[str, object]:
    """Return what a template knows of a case. A field wins over a column of the same name."""
    outputs = [case.outputs[system].text for system in shown]
    contexts = {case.context_of(system) for system in shown}
    fields: Mapping[str, str | None] = {
        "reference": case.reference,
        "context": "\n\n".join(contexts.pop()) if len(contexts) == 1 else None,
        "guide": case.guide,
        "task": case.task,
    }
    columns = {name: Cell(cell) for name, cell in case.columns.items()}
    variables: dict[str, object] = {
        **columns,
        **{name: value or _ABSENT[name] for name, value in fields.items()},
        "columns": columns,
        "id": case.id,
        "input": case.input,
        "material": tagged(background(case, shown) + output_blocks(outputs)),
    }
    if len(outputs) == 1:
        return variables | {"output": outputs[0]}
    pair = {"output_a": outputs[0], "output_b": outputs[1]} if len(outputs) == 2 else {}
    return variables | pair | {"outputs": dict(zip(LABELS, outputs, strict=False))}


_UNKNOWN_NAME = re.compile(r"'(.+)' is undefined|.* has no attribute '(.+)'")
_REMEDIES = {
    "criterion": "It is there only when a call covers one. Use `criteria`, or set `one_call: false`.",
    "output": "A comparison shows several outputs. Use `output_a` and `output_b`, `outputs` or `material`.",
}
_WAYS_TO_SHOW_OUTPUTS = ({"material"}, {"output"}, {"output_a", "output_b"}, {"outputs"}, {"sentences"})


def try_prompt(path: Path, methods: Iterable[Method], cases: Sequence[Case]) -> None:
    """Try a user's own prompt on every case, before any call is paid for.

    `methods` must be lazy, since binding a method renders the part of its prompt that the cases share.
    """
    uses = _own_prompt(path).variables
    shows_outputs = any(way <= uses for way in _WAYS_TO_SHOW_OUTPUTS)
    case = None
    try:
        bound = list(methods)
        for case in cases:
            planned = [[item for item in method.ask(case) if isinstance(item, Question)] for method in bound]
            for questions in planned:
                _require_the_output(path, questions, shows_outputs)
            _require_distinct_prompts(path, [questions[0].request for questions in planned if questions])
    except InputError:
        raise
    except Exception as error:  # a template may fail in any way that an expression can
        place = f"on case '{case.id}'" if case else "above the line {# each case #}"
        raise InputError(f"{path}, {place}: {str(error).rstrip('.')}. {_remedy(error, case)}") from None


def _require_the_output(path: Path, questions: Sequence[Question], shows_outputs: bool) -> None:
    """Refuse a prompt that leaves the output out. It would still get plausible answers, all the same."""
    shown_by_text: dict[str, list[str]] = {}
    for question in questions:
        text = question.request.case_text
        outputs = [question.case.outputs[system].text for system in question.shown]
        seen = shows_outputs or all(output.strip() in text for output in outputs)
        if not seen or shown_by_text.setdefault(text, outputs) != outputs:
            raise InputError(
                f"{path}, on case '{question.case.id}': the prompt does not follow the output being judged. "
                "Show it with {{ material }}, {{ output }}, or {{ output_a }} and {{ output_b }}. "
                "A column is the same whichever system is being judged."
            )


def _require_distinct_prompts(path: Path, one_for_each_call: Sequence[Request]) -> None:
    if len({(each.instructions, each.case_text) for each in one_for_each_call}) < len(one_for_each_call):
        raise InputError(f"{path}: two criteria would get the same prompt. Word it from `criteria`.")


def _remedy(error: Exception, case: Case | None) -> str:
    unknown = _UNKNOWN_NAME.fullmatch(str(error))
    if unknown is None:
        return "Correct the template."
    name = unknown[1] or unknown[2]
    if name == "criterion" or (case and name in _REMEDIES):
        return _REMEDIES[name]
    if case is None:
        return "Only the criteria and `answer_format` are known there; move the case's texts below the line."
    known = [*case.columns, *case_variables(case, list(case.outputs)[:1]), "criteria", "answer_format"]
    return choices_hint(name, dict.fromkeys(known), shown=40)
