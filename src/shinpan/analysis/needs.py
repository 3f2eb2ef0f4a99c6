"""What would settle an inconclusive result: more cases, repeats or labels, how many, and at what price."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from shinpan.analysis.candidates import Entrant
from shinpan.analysis.missing_rules import worst_inferences
from shinpan.analysis.phrases import counted
from shinpan.analysis.readings import Reading
from shinpan.analysis.spending import Spending
from shinpan.result import Need
from shinpan.stats.power import MOST_GROWTH, Question, chance_settled, fewest_to_add
from shinpan.stats.sequential import Look
from shinpan.text import Text

Addition = Literal["cases", "repeats", "labels"]
_MOST_REPEATS = 10


@dataclass(frozen=True)
class _Open:
    """A question of the gate, and the cases behind it."""

    question: Question
    reading: Reading

    @property
    def is_stuck(self) -> bool:
        """Every case lies on the very line that the interval must clear, and more of the same never would."""
        return self.question.estimate == self.question.passes_above and len(set(self.reading.values)) == 1

    def remaining(self, addition: Addition, count: int, spent: Spending) -> float:
        """The share of the variance that is left after the addition."""
        reading, share, growth = self.reading, 1.0, 1 + count / spent.cases
        if addition == "repeats":
            share = 0.0 if reading.corrected else min(1.0, reading.noise / self.question.error**2)
            growth = 1 + count / spent.repeats
        elif addition == "labels":
            everything = 1 - reading.labelled / reading.n  # the most that labels could remove of their part
            share = (
                min(1.0, reading.corrected.label_share / everything)
                if reading.corrected and everything
                else 0.0
            )
            growth = min(1 + count / max(reading.labelled, 1), reading.n / max(reading.labelled, 1))
        return 1 - share + share / growth


def needs_of(undecided: Sequence[Entrant], spent: Spending) -> tuple[Need, ...]:
    """Each addition that would probably settle every undecided system by itself, the cheapest first."""
    additions: tuple[Addition, ...] = ("labels", "cases", "repeats")
    needs = []
    for addition in additions:
        counts = [_count(addition, entrant, spent) for entrant in undecided]
        if counts and None not in counts:
            count = max(filter(None, counts))
            share = {"cases": count / spent.cases, "repeats": count / spent.repeats, "labels": 0}[addition]
            cost = None if spent.cost is None or addition == "labels" else round(spent.cost * share, 6)
            needs.append(Need(add=addition, count=count, calls=math.ceil(spent.calls * share), cost=cost))
    return tuple(sorted(needs, key=lambda need: need.calls or 0))


def need_advice(needs: Sequence[Need], *, labelled: bool) -> Iterator[Text]:
    if not needs:
        yield Text(
            "More data is unlikely to settle this: the true figure lies very near what the gate asks for. "
            "Read the worst cases and decide by hand, or change the gate.",
            "真の値が合格ラインに非常に近く、データを増やしても結論は出そうにありません。"
            "特に悪いケースを読んで判断するか、合格条件を見直してください。",
        )
    for place, need in enumerate(needs):
        action, price = _action(need, labelled), _price(need)
        yield Text(
            f"{'Or ' + action.en[0].lower() if place else action.en[0]}{action.en[1:]}{price.en}."
            + ("" if place else " That would probably settle it."),
            f"または、{action.ja}方法もあります{price.ja}。"
            if place
            else f"{action.ja}と、結論が出る見込みです{price.ja}。",
        )


def _count(addition: Addition, entrant: Entrant, spent: Spending) -> int | None:
    held = entrant.readings
    if not held:
        return None
    fewest = max(min(reading.units for reading in held), 1)
    short = math.ceil(spent.cases * (entrant.gate.min_cases / fewest - 1))
    questions = list(_questions(entrant))
    if short > 0 and addition != "cases":
        return None
    if len(questions) < len(held):
        return short if short > 0 else None
    if any(each.is_stuck for each in questions):
        return None
    look = entrant.evidence.look
    alpha = Look(look.sizes, look.sizes[-1]).alpha

    def chance_with(count: int) -> float:
        remaining = [each.remaining(addition, count, spent) for each in questions]
        improving = entrant.gate.require == "improvement" and bool(entrant.contests)
        return chance_settled([each.question for each in questions], remaining, alpha, improving)

    most = {
        "cases": MOST_GROWTH * max(spent.cases, entrant.gate.min_cases),
        "repeats": _MOST_REPEATS - spent.repeats,
        "labels": max((reading.n - reading.labelled for reading in held if reading.corrected), default=0),
    }
    return fewest_to_add(chance_with, short, most[addition])


def _questions(entrant: Entrant) -> Iterator[_Open]:
    for contest in entrant.contests:
        measure, margin = contest.reading.measure, contest.comparison.margin
        if inference := contest.inference:
            worst = worst_inferences(contest, entrant.evidence)
            inference = min([inference, *worst], key=lambda each: measure.sign * each.estimate)
            gain = measure.sign * (inference.estimate - measure.even)
            error = inference.error_towards(-measure.sign)
            question = Question(gain, error, -math.inf if margin is None else -margin, 0.0, 0.0)
            yield _Open(question, contest.reading)
    for floor in entrant.floors:
        if inference := (floor.worst_case or floor).reading.best:
            clearance = floor.reading.measure.sign * (inference.estimate - floor.bound)
            error = inference.error_towards(-floor.reading.measure.sign)
            yield _Open(Question(clearance, error, 0.0, 0.0), floor.reading)


def _action(need: Need, labelled: bool) -> Text:
    count = f"{need.count:,}"
    if need.add == "labels":
        return Text(
            f"Have people label about {counted(need.count, 'more randomly sampled case')} with `shinpan "
            "review`",
            f"`shinpan review` で、無作為抽出したケースにあと約 {count} 件ラベルを付ける",
        )
    if need.add == "repeats":
        return Text(f"Raise `repeats` by {count}", f"`repeats` を {count} 増やす")
    if labelled:
        return Text(
            f"Add about {counted(need.count, 'more case')}, "
            "and have people label the same share of them as now",
            f"ケースを約 {count} 件追加し、今と同じ割合で人がラベルを付ける",
        )
    return Text(f"Add about {counted(need.count, 'more case')}", f"ケースを約 {count} 件追加する")


def _price(need: Need) -> Text:
    if not need.calls:
        return Text("", "")
    if not need.cost:
        return Text(f" ({counted(need.calls, 'call')})", f"（呼び出し {need.calls:,} 回）")
    dollars = f"${max(need.cost, 0.01):,.2f}"
    return Text(
        f" ({counted(need.calls, 'call')}, about {dollars})", f"（呼び出し {need.calls:,} 回、約 {dollars}）"
    )
