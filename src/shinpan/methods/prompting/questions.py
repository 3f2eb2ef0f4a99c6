"""What the questions of one method to one judge have in common, worked out once."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from shinpan.calls import Request, digest
from shinpan.cases import Case
from shinpan.judgments import NO_OUTPUT, Judgment
from shinpan.methods.prompting.case_text import holds_a_verdict
from shinpan.methods.prompting.prompt_templates import Prompt, bundled_prompt, case_variables, own_prompt
from shinpan.methods.prompting.reply_schemas import Schema, as_json, outline
from shinpan.methods.spec import Question
from shinpan.providers.registry import provider_spec, server_of
from shinpan.suite.criteria import Criterion, MethodName
from shinpan.suite.keys import Suite
from shinpan.suite.models import Judge
from shinpan.suite.signed import signed
from shinpan.text import Language

TOP_LOGPROBS = 20
TEMPERATURE_WITH_REPEATS = 0.7


def wants_reasons(suite: Suite, judge: Judge) -> bool:
    stated = (judge.reasons, suite.reasons, provider_spec(judge.provider).reasons_by_default)
    return next(setting for setting in stated if setting is not None)


def prompt_for(suite: Suite, judge: Judge, method: MethodName) -> Prompt:
    if method in suite.prompts:
        return own_prompt(suite.prompts[method])
    brief = method in ("score", "pairwise") and not wants_reasons(suite, judge)
    return bundled_prompt(f"{method}_brief" if brief else method, suite.language)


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


def bundled_request(
    judge: Judge, name: str, language: Language, schema: Schema, **variables: object
) -> Request:
    """A request that is about no case, such as for a rubric."""
    prompt = bundled_prompt(name, language)
    variables["answer_format"] = outline(schema)
    return request_to(
        judge, prompt.shared.render(variables), prompt.per_case.render(variables).strip(), schema
    )


def case_row(case: Case, **fields: Any) -> Judgment:
    return Judgment(id=case.id, task=case.task, group=case.group, **fields)


def score_row(case: Case, system: str, name: str, scale: tuple[int, int], **fields: Any) -> Judgment:
    """A system's row on a criterion. It is already missing where the system has no output."""
    output = case.text_of(system)
    return case_row(
        case,
        kind="score",
        criterion=name,
        system=system,
        scale_min=float(scale[0]),
        scale_max=float(scale[1]),
        length=None if output is None else len(output),
        cause=NO_OUTPUT if output is None else None,
        **fields,
    )


def row_hash(case: Case, row: Judgment) -> str:
    """What stands for the request's key in a row that needed no call."""
    systems = [system for system in (row.system, row.system_a, row.system_b) if system]
    # A rank depends on all the outputs.
    outputs = [case.text_of(system) for system in (case.outputs if row.kind == "rank" else systems)]
    return digest(row.signature, case.input, case.reference, outputs)


def flagged(row: Judgment, flags: Mapping[str, bool]) -> str | None:
    """The row's flags, and those of `flags` that hold."""
    raised = [name for name, holds in flags.items() if holds]
    return " ".join([row.flags, *raised] if row.flags else raised) or None


class Asking:
    """Turns a case into questions. The shared part of the prompt and the schema are rendered here, once."""

    def __init__(
        self,
        suite: Suite,
        judge: Judge,
        method: MethodName,
        criteria: Sequence[Criterion],
        schema: Schema | None,
        **settings: object,
    ) -> None:
        """`settings` are further variables for the template. They enter the signature, used or not.

        So pass a new one only when the suite sets it, or every earlier signature changes.
        """
        self.criteria = criteria
        self.prompt = prompt_for(suite, judge, method)
        self.variables = {
            "criteria": criteria,
            "reasons": wants_reasons(suite, judge),
            **({"criterion": criteria[0]} if len(criteria) == 1 else {}),
            **({"answer_format": outline(schema)} if schema else {}),
            **settings,
        }
        request = request_to(judge, self.prompt.shared.render(self.variables), "", schema)
        if judge.temperature is None and suite.repeats > 1:
            request = replace(request, temperature=TEMPERATURE_WITH_REPEATS)
        if judge.logprobs and method in ("score", "pairwise"):
            request = replace(request, top_logprobs=TOP_LOGPROBS)
        self.request = request
        self.repeats = range(suite.repeats)
        self.signature = digest(request, self.prompt.source, signed(criteria), signed(settings))
        self.stamp = {"judge": judge.name or judge.model, "method": method, "signature": self.signature}

    def questions(
        self,
        case: Case,
        shown: tuple[str, ...],
        blanks: Sequence[Judgment],
        schema: str | None = None,
        **variables: object,
    ) -> list[Question]:
        """One question for each repeat. `schema` is for a reply whose shape depends on the case."""
        text = self.prompt.per_case.render(case_variables(case, shown) | self.variables | variables).strip()
        flags = "verdict_in_output" if holds_a_verdict(case, shown) else None
        return [
            Question(
                replace(self.request, case_text=text, schema=schema or self.request.schema, repeat=repeat),
                case,
                shown,
                tuple(replace(blank, repeat=repeat, flags=flags) for blank in blanks),
            )
            for repeat in self.repeats
        ]

    def score_rows(self, case: Case, system: str) -> list[Judgment]:
        return [score_row(case, system, each.name, each.scale, **self.stamp) for each in self.criteria]

    def about(self, case: Case, system: str) -> Sequence[Question | Judgment]:
        """The questions about one system's output, or its missing rows where it has none."""
        rows = self.score_rows(case, system)
        if system not in case.outputs:
            return self.settled(case, rows)
        return self.questions(case, (system,), rows)

    def settled(self, case: Case, rows: Sequence[Judgment], **answer: Any) -> list[Judgment]:
        """Rows that need no call."""
        return [replace(row, hash=row_hash(case, row), **answer) for row in rows]
