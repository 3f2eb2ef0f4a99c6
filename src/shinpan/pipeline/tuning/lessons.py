"""What a rubric can take from the cases on which judge and people differ: guidelines, and examples."""

from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest
from typing import Any

from shinpan.analysis.frames.reasons import error_line
from shinpan.audit_result import Disagreement
from shinpan.calls import Reply, Request
from shinpan.cases import Case
from shinpan.details import read_details
from shinpan.methods.parsing.json_answers import required_json, texts_at
from shinpan.methods.prompting.case_text import tagged
from shinpan.methods.prompting.questions import bundled_request, with_room_for_a_list
from shinpan.methods.prompting.reply_schemas import TEXT, list_of, record
from shinpan.methods.registry import method_of
from shinpan.methods.spec import Unreadable
from shinpan.pipeline.tuning.label_parts import LabelledCases
from shinpan.pipeline.tuning.rubric_examples import EXAMPLE_CHARACTERS
from shinpan.suite.criteria import Criterion, LabelledExample
from shinpan.suite.models import Judge
from shinpan.text import Language, short

MOST_GUIDELINES = 5
MOST_EXAMPLES = 6
_MOST_READ = 12  # disagreements in one prompt
_LONGEST_GUIDELINE = 500


def guidelines_request(
    teacher: Judge,
    criterion: Criterion,
    earlier: Sequence[str],
    differing: Sequence[Disagreement],
    agreeing: Sequence[Disagreement],
    part: LabelledCases,
    language: Language,
) -> Request:
    by_id, spec = {case.id: case for case in part.cases}, method_of(criterion)
    blocks = [("earlier_guidelines", "\n".join(earlier))] if earlier else []
    shown = list(islice(_varied(differing, agreeing), _MOST_READ))
    for number, each in enumerate(shown, 1):
        said = _texts(each, by_id[each.id])
        blocks += [
            (f"{tag}_{number}", short(text, EXAMPLE_CHARACTERS)) for tag, text in said if text is not None
        ]
    return bundled_request(
        with_room_for_a_list(teacher),
        "guidelines",
        language,
        record({"guidelines": list_of(TEXT)}),
        criterion=criterion,
        task="compare" if spec.compares else "score" if spec.scores_by_rubric else "list",
        most=MOST_GUIDELINES,
        has_notes=any(each.note for each in shown),
        material=tagged(blocks),
    )


def read_guidelines(reply: Reply) -> tuple[str, ...]:
    written = texts_at(required_json(reply.text, "guidelines"), "guidelines")
    lines = dict.fromkeys(
        short(" ".join(each.split()), _LONGEST_GUIDELINE) for each in written if each.strip()
    )
    if not lines:
        raise Unreadable("it wrote no guideline")
    return tuple(lines)[:MOST_GUIDELINES]


def examples_from(
    criterion: Criterion, differing: Sequence[Disagreement], part: LabelledCases
) -> tuple[LabelledExample, ...]:
    """Disagreements first, and each of people's answers in turn, or the judge would only learn one answer."""
    by_id = {case.id: case for case in part.cases}
    missed = {(each.id, each.system) for each in differing}
    by_answer: dict[object, list[tuple[tuple[bool, bool, int], LabelledExample]]] = {}
    for (id, *_), rows in part.labels.group_by("id", "system", "system_a", "system_b", maintain_order=True):
        label = rows.sort("reason", nulls_last=True).row(0, named=True)
        is_unanimous = rows.n_unique(["score", "winner"]) == 1
        if is_unanimous and (example := _example(criterion, by_id[id], label)):
            was_missed = any((id, label[side]) in missed for side in ("system", "system_a", "system_b"))
            order = not was_missed, not example.note, len(example.model_dump_json())
            by_answer.setdefault((example.score, bool(example.errors)), []).append((order, example))
    ranked = (sorted(by_answer[answer], key=lambda each: each[0]) for answer in sorted(by_answer, key=str))
    in_turns = (each[1] for turn in zip_longest(*ranked) for each in turn if each)
    return tuple(islice(in_turns, MOST_EXAMPLES))


def _example(criterion: Criterion, case: Case, label: dict[str, Any]) -> LabelledExample | None:
    """None where the label is nothing that the judge could answer, such as a tie or a computed score."""
    spec, errors = method_of(criterion), read_details(label["details"]).errors
    system, answer = label["system"], dict[str, object]()
    if spec.compares and label["winner"] != "tie":
        system, loser = (label[f"system_{side}"] for side in ("ab" if label["winner"] == "a" else "ba"))
        answer = {"worse_output": short(case.outputs[loser].text, EXAMPLE_CHARACTERS)}
    elif spec.scores_by_rubric and label["score"].is_integer():
        answer = {"score": int(label["score"])}
    elif spec.lists_errors and errors is not None:
        answer = {"errors": list(map(error_line, errors))}
    elif spec.compares or not label["reason"]:
        return None
    texts = {
        "input": case.input,
        "context": "\n\n".join(case.context_of(system)),
        "output": case.outputs[system].text,
        "note": label["reason"] or "",
    }
    return LabelledExample.model_validate(
        {name: short(text, EXAMPLE_CHARACTERS) for name, text in texts.items()} | answer
    )


def _varied(differing: Sequence[Disagreement], agreeing: Sequence[Disagreement]) -> Iterator[Disagreement]:
    """Too high, too low and noted agreements in turn, with notes first.

    People write notes on what they fail. So if a judge fails everything, all the notes are on agreements.
    """
    noted = sorted(differing, key=lambda each: not each.note)
    sides = [[each for each in noted if (each.judge > each.people) == high] for high in (True, False)]
    turns = zip_longest(*sides, (each for each in agreeing if each.note))
    return (each for turn in turns for each in turn if each)


def _texts(each: Disagreement, case: Case) -> list[tuple[str, str | None]]:
    def answer(value: float) -> str:
        if each.rival is None:
            return f"{round(value, 1):g}"
        return "tie" if value == 0.5 else "output_B" if value > 0.5 else "output_A"

    outputs = {"output_A": each.rival, "output_B": each.system} if each.rival else {"output": each.system}
    return [
        ("input", case.input),
        ("reference", case.reference),
        ("context", "\n\n".join(case.context_of(each.system)) or None),
        *((tag, case.text_of(system)) for tag, system in outputs.items()),
        ("judge_answer", answer(each.judge)),
        ("judge_reason", each.reason),
        ("people_answer", answer(each.people)),
        ("people_note", each.note),
    ]
