"""What `pairwise` and `listwise` share: an answer for each criterion, then one overall."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from shinpan.judgments import OVERALL
from shinpan.methods.parsing.json_answers import member
from shinpan.methods.parsing.loose_json import JsonNode
from shinpan.methods.prompting.reply_schemas import TEXT, Schema, record
from shinpan.suite.criteria import Criterion


@dataclass(frozen=True)
class ComparedCriteria:
    """What one call compares the outputs on."""

    criteria: tuple[Criterion, ...]  # shown to the judge
    itemised: tuple[str, ...]  # rows that have an answer of their own
    concluded: tuple[str, ...]  # rows that take the final answer

    @property
    def rows(self) -> tuple[str, ...]:
        return self.itemised + self.concluded

    def properties(self, verdict: Mapping[str, Schema], reasons: bool) -> dict[str, Schema]:
        reasoned = {"reason": TEXT, **verdict} if reasons else dict(verdict)
        if not self.itemised:
            return reasoned
        return {"criteria": record(dict.fromkeys(self.itemised, record(reasoned))), **reasoned}

    def part_for(self, row: str, answer: JsonNode) -> JsonNode:
        return member(member(answer, "criteria"), row) if row in self.itemised else answer


def criteria_by_call(criteria: Sequence[Criterion], one_call: bool) -> list[ComparedCriteria]:
    named = tuple(criterion.name for criterion in criteria)
    if len(criteria) <= 1:  # the only criterion is the overall verdict; asking twice could only add noise
        return [ComparedCriteria(tuple(criteria), (), (*named, OVERALL))]
    if one_call:
        return [ComparedCriteria(tuple(criteria), named, (OVERALL,))]
    singles = [ComparedCriteria((each,), (), (each.name,)) for each in criteria]
    return [*singles, ComparedCriteria(tuple(criteria), (), (OVERALL,))]
