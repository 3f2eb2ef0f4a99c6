"""Building the requests that one method puts to one judge."""

from collections.abc import Sequence

from msgspec.structs import replace

from shinpan.calls import Request, digest
from shinpan.cases import Case
from shinpan.judgments import Judgment
from shinpan.methods.prompting.blank_rows import score_row, settled
from shinpan.methods.prompting.case_text import holds_a_verdict
from shinpan.methods.prompting.placeholders import filled, has_placeholders
from shinpan.methods.prompting.prompt_templates import Prompt, bundled_prompt, case_variables, own_prompt
from shinpan.methods.prompting.reply_schemas import Schema, as_json, outline
from shinpan.methods.settings import JudgingSettings
from shinpan.methods.spec import MethodSpec, Question
from shinpan.providers.registry import provider_spec, server_of
from shinpan.suite.criteria import Criterion
from shinpan.suite.models import Judge
from shinpan.suite.signed import signed
from shinpan.text import Language

TOP_LOGPROBS = 20
TEMPERATURE_WITH_REPEATS = 0.7
_LIST_TOKENS = 2000


def wants_reasons(settings: JudgingSettings, judge: Judge) -> bool:
    stated = (judge.reasons, settings.reasons, provider_spec(judge.provider).reasons_by_default)
    return next(setting for setting in stated if setting is not None)


def prompt_for(settings: JudgingSettings, judge: Judge, spec: MethodSpec) -> Prompt:
    if spec.name in settings.prompts:
        return own_prompt(settings.prompts[spec.name])
    brief = spec.one_token_answer and not wants_reasons(settings, judge)
    return bundled_prompt(f"{spec.name}_brief" if brief else spec.name, settings.language, spec.prompts)


def request_to(judge: Judge, instructions: str, case_text: str, schema: Schema | None) -> Request:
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
    """A judge's `max_tokens` is chosen for one judgment, and would cut a list of kinds or guidelines."""
    return judge.changed(max_tokens=judge.max_tokens and max(judge.max_tokens, _LIST_TOKENS))


def bundled_request(
    judge: Judge, name: str, language: Language, schema: Schema, **variables: object
) -> Request:
    """A request that is about no case, such as for a rubric."""
    prompt = bundled_prompt(name, language)
    variables["answer_format"] = outline(schema)
    return request_to(
        judge, prompt.shared.render(variables), prompt.per_case.render(variables).strip(), schema
    )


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
        """`variables` are further ones for the template. They enter the signature, used or not.

        So pass a new one only when the suite sets it, or every earlier signature changes.
        """
        self.criteria = criteria
        self._is_worded_by_case = any(map(has_placeholders, criteria))
        self.prompt = prompt_for(settings, judge, spec)
        self.variables = {
            "criteria": criteria,
            "reasons": wants_reasons(settings, judge),
            **({"criterion": criteria[0]} if len(criteria) == 1 else {}),
            **({"answer_format": outline(schema)} if schema else {}),
            **variables,
        }
        request = request_to(judge, self.prompt.shared.render(self.variables), "", schema)
        if judge.temperature is None and settings.repeats > 1:
            request = replace(request, temperature=TEMPERATURE_WITH_REPEATS)
        if judge.logprobs and spec.one_token_answer:
            request = replace(request, top_logprobs=TOP_LOGPROBS)
        self.request = request
        self.repeats = range(settings.repeats)
        self.signature = digest(request, self.prompt.source, signed(criteria), signed(variables))
        self.shared_columns = {
            "judge": judge.name or judge.model,
            "method": spec.name,
            "signature": self.signature,
        }

    def questions(
        self,
        case: Case,
        shown: tuple[str, ...],
        blanks: Sequence[Judgment],
        schema: str | None = None,
        **variables: object,
    ) -> list[Question]:
        """One question for each repeat. `schema` is for a reply whose shape depends on the case."""
        request, shared = self.request, self.variables
        if self._is_worded_by_case:
            criteria = [filled(each, case) for each in self.criteria]
            shared = (
                shared | {"criteria": criteria} | ({"criterion": criteria[0]} if len(criteria) == 1 else {})
            )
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
        """The questions about one system's output, or its missing rows where it has none."""
        rows = self.score_rows(case, system)
        if system not in case.outputs:
            return settled(case, rows)
        return self.questions(case, (system,), rows)


def _flags(row: Judgment, flagged: set[str]) -> str | None:
    """Flag the row of an output that holds text like a verdict. A pair's row also says whose output it is."""
    sides = [
        f"verdict_in_{side}" for side, name in (("a", row.system_a), ("b", row.system_b)) if name in flagged
    ]
    return " ".join(["verdict_in_output", *sides]) if sides or row.system in flagged else None
