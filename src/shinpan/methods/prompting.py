"""Building a judge's requests from its settings, a prompt and a case."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from msgspec.structs import replace

from shinpan.calls import Request, digest
from shinpan.cases import Case
from shinpan.judgments import Judgment
from shinpan.methods.material import background, holds_a_verdict, in_tags, output_blocks, tagged
from shinpan.methods.placeholders import fill_placeholders, has_placeholders
from shinpan.methods.reply_schemas import TEXT, Schema, as_json, outline, record
from shinpan.methods.rows import score_row, settle_rows
from shinpan.methods.spec import JudgingSettings, MethodSpec, Question
from shinpan.methods.templates import Prompt, bundled_prompt, case_variables, is_free_form, own_prompt
from shinpan.providers.spec import Calibration, provider_spec, server_of
from shinpan.suite.models import Judge, Model, signed
from shinpan.suite.schema import Criterion
from shinpan.text import Language

TEMPERATURE_WITH_REPEATS = 0.7

_TOP_LOGPROBS = 20
_LIST_TOKENS = 2000
_OWN_ANSWER: Schema = {**TEXT, "maxLength": 60}  # a CPU writes slowly
_ASKS_REFERENCE = "First give the reference answer."
_ASKS_ANSWER = "First answer the input yourself, briefly."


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
            own_answer = bundled_prompt("own_answer", "calibrated").source
            variables["calibration"] = (self.calibration.leniency, own_answer, _ASKS_REFERENCE, _ASKS_ANSWER)
        if spec.one_token_answer and is_free_form(settings.prompts.get(spec.name)):
            schema = None
        self.variables = {
            **_criteria_variables(criteria),
            "reasons": wants_reasons(settings, judge),
            **({"answer_format": outline(schema)} if schema else {}),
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
        if not has_answer:
            return self.questions(case, (system,), rows, material=self.material(blocks))
        *given, judged = in_tags(blocks, gap="")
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
        return {"turns": (("user", f"{asked}\n{_ASKS_REFERENCE}"), ("assistant", reference))}
    first = bundled_request(
        judge, "own_answer", "calibrated", record({"answer": _OWN_ANSWER}), material=asked
    )
    return {
        "first": replace(first, temperature=0.0, max_tokens=None),
        "turns": (("user", f"{asked}\n{_ASKS_ANSWER}"),),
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


def _prompt_for(settings: JudgingSettings, judge: Judge, spec: MethodSpec) -> Prompt:
    if spec.name in settings.prompts:
        return own_prompt(settings.prompts[spec.name])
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
    variables["answer_format"] = outline(schema)
    return request_to(
        judge, prompt.shared.render(variables), prompt.per_case.render(variables).strip(), schema
    )
