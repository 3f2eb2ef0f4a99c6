"""The tables of an audit."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from shinpan.audit_result import (
    FITNESS_NAMES,
    PROBE_NAMES,
    Audit,
    Disagreement,
    Effect,
    HumanAgreement,
    JudgeAudit,
    Slice,
)
from shinpan.reports.blocks import (
    TONES,
    Badge,
    Numeral,
    Row,
    Table,
    Words,
    count,
    estimate_cells,
    fine,
    interval,
    money,
    number,
    numeral,
    numerals,
    one_line,
    percent,
    points,
    signed,
    tabulate,
)
from shinpan.reports.result import agreement_tables, position_tables

_SHARES = ("accuracy", "after_swap", "precision", "recall")
_COEFFICIENTS = ("kappa", "weighted_kappa", "spearman", "kendall", "f1", "macro_f1", "micro_f1")
_STYLES = {**dict.fromkeys(_SHARES, percent), **dict.fromkeys(_COEFFICIENTS, number), "bias": signed}


def fitness_badge(judge: JudgeAudit, say: Words) -> Badge:
    return Badge(FITNESS_NAMES[judge.verdict][say.language], TONES[judge.verdict])


def overview_tables(audit: Audit, say: Words) -> list[Table]:
    def row(judge: JudgeAudit) -> Row:
        only = judge.agreement[0] if len(judge.agreement) == 1 else None
        return {
            "judge": judge.judge,
            "verdict": fitness_badge(judge, say),
            "standing": Badge(say("standing.recommended"), "good")
            if judge.judge == audit.recommended
            else None,
            "with_people": numeral(only.accuracy if only else None, percent),
            "consistency": numeral(judge.position.consistency, fine),
            "fairness": numeral(judge.position.fairness, fine),
            "stability": numeral(judge.position.stability, fine),
            "missing": numeral(judge.missing, percent),
            "n": numeral(judge.cases, count),
            "cost_per_case": numeral(judge.cost_per_case, money),
        }

    return tabulate(say, say("audit.judges"), map(row, audit.judges))


def _agreement_rows(agreements: Sequence[HumanAgreement], say: Words) -> Iterator[Row]:
    for each in agreements:
        figures = [name for name in _STYLES if getattr(each, name) is not None]
        for place, name in enumerate(figures):
            bounds = each.intervals.get(name)
            yield {
                "criterion": "" if place else say.criterion(each.criterion),
                "n": None if place else numeral(each.n, count),
                "figure": say(f"figure.{name}"),
                "estimate": numeral(getattr(each, name), _STYLES[name]),
                "interval": Numeral(interval(bounds, _STYLES[name])) if bounds else None,
            }


def _people_tables(title: str, agreements: Sequence[HumanAgreement], say: Words) -> list[Table]:
    labels = (
        {
            "issue_type": say.name("issue_type", label.label),
            "n": numeral(label.support, count),
            say("figure.precision"): numeral(label.precision, percent),
            say("figure.recall"): numeral(label.recall, percent),
            say("figure.f1"): numeral(label.f1, number),
        }
        for each in agreements
        for label in each.labels
    )
    matches = (
        {kind: numeral(getattr(each.errors, kind), count) for kind in ("same", "partial", "missed", "extra")}
        for each in agreements
        if each.errors
    )
    return [
        *tabulate(say, title, _agreement_rows(agreements, say)),
        *tabulate(say, say("audit.labels"), labels),
        *tabulate(say, say("audit.matches"), matches),
    ]


def _effect_cells(effect: Effect) -> Row:
    cells = estimate_cells("effect", effect.estimate, effect.interval, points)
    return {**cells, "n": numeral(effect.n, count)}


def _slices(judge: JudgeAudit, say: Words) -> list[Table]:
    def name(part: Slice) -> str:
        if part.by == "length":
            return say.name("length", part.value)
        return say.criterion(part.value) if part.by == "criterion" else part.value

    rows = (
        {
            "part": f"{say(f'column.{each.by}')}: {name(each)}",
            "n": numeral(each.n, count),
            **numerals(percent, accuracy=each.agreement, rest=each.rest),
            "bias": numeral(each.bias, points),
            "outcome": Badge(say("audit.systematic"), "bad") if each.systematic else None,
        }
        for each in sorted(judge.slices, key=lambda each: not each.systematic)
    )
    return tabulate(say, say("audit.slices"), rows)


def _biases(judge: JudgeAudit, say: Words) -> list[Table]:
    rows = (
        {
            "bias": say(f"bias.{each.name}"),
            "against": say(f"against.{each.against}"),
            **_effect_cells(each.effect),
        }
        for each in judge.biases
    )
    return tabulate(say, say("audit.biases"), rows, say("audit.effect_note"))


def _probes(judge: JudgeAudit, say: Words) -> list[Table]:
    rows = (
        {
            "probe": PROBE_NAMES[each.name][say.language],
            "wanted": say("audit.should_fall" if each.plants_error else "audit.should_not_rise"),
            **_effect_cells(each.effect),
            **numerals(percent, lowered=each.lowered, raised=each.raised),
        }
        for each in judge.probes
    )
    notes = [say("audit.effect_note")]
    if caught := judge.errors_caught:
        share, bounds = percent(caught.estimate), interval(caught.interval, percent)
        notes.append(say("audit.caught", share=share, interval=bounds))
    return tabulate(say, say("audit.probes"), rows, say.sentences(notes))


def drift_tables(judge: JudgeAudit, say: Words) -> list[Table]:
    drifted, steady = Badge(say("audit.drifted"), "bad"), Badge(say("audit.steady"), "good")
    improved, by_system = Badge(say("audit.improved"), "good"), any(each.system for each in judge.drift)
    rows = (
        {
            "against": each.against,
            "criterion": say.criterion(each.criterion),
            "system": each.system or (say("name.all") if by_system else None),
            **_effect_cells(each.shift),
            "changed": numeral(each.changed, percent),
            "spearman": numeral(each.spearman, number),
            **numerals(percent, agreement_before=each.agreement_before, agreement_after=each.agreement_after),
            "outcome": drifted if each.drifted else improved if each.improved else steady,
        }
        for each in judge.drift
    )
    return tabulate(say, say("audit.drift"), rows, say("audit.effect_note"))


def judge_tables(judge: JudgeAudit, say: Words) -> list[Table]:
    positions = [each for each in (judge.position, *judge.task_positions) if each.pairs]
    kappa = [] if judge.order_kappa is None else [say("audit.order_kappa", kappa=number(judge.order_kappa))]
    return [
        *_people_tables(say("audit.people"), judge.agreement, say),
        *(replace(table, notes=(*table.notes, *kappa)) for table in position_tables(positions, say)),
        *(table for part in (_probes, _biases, drift_tables, _slices) for table in part(judge, say)),
    ]


def disagreement_tables(judge: JudgeAudit, say: Words, longest: int) -> list[Table]:
    """`longest` is the most characters of a text."""

    def answer(each: Disagreement, value: float) -> str:
        if each.rival is None:
            return Numeral(count(value))
        winner = each.system if value > 0.5 else each.rival
        return say("worth.tie") if value == 0.5 else say("case.wins", system=winner)

    def row(each: Disagreement) -> Row:
        texts = {"input": each.input, "output": None if each.rival else each.output}
        said = {"judge_reason": each.reason, "note": each.note}
        return {
            "case": each.id,
            "system": " / ".join(filter(None, (each.rival, each.system))),
            "criterion": say.criterion(each.criterion) if several else None,
            **{column: text and one_line(text, longest // 2) for column, text in texts.items()},
            "judge": answer(each, each.judge),
            "people": answer(each, each.people),
            **{column: text and one_line(say.reason(text), longest) for column, text in said.items()},
        }

    several = len({each.criterion for each in judge.disagreements}) > 1
    title = say("audit.disagreements", count=count(len(judge.disagreements)))
    return tabulate(say, title, map(row, judge.disagreements))


def gap_tables(judge: JudgeAudit, say: Words) -> list[Table]:
    rows = (
        {
            "task": each.task,
            "system": " / ".join(each.systems),
            "quality_gap": numeral(each.quality_gap, fine),
            **numerals(fine, consistency=each.consistency, fairness=each.fairness),
            "pairs": numeral(each.pairs, count),
        }
        for each in sorted(judge.gaps, key=lambda each: each.consistency)
    )
    return tabulate(say, say("audit.gaps"), rows)


def shared_tables(audit: Audit, say: Words) -> list[Table]:
    """What is about no single judge."""
    splits = (
        {
            "case": each.id,
            "criterion": say.criterion(each.criterion),
            "system": " / ".join(each.systems),
            "answers": ", ".join(f"{judge}: {count(value)}" for judge, value in each.values.items()),
            "people": numeral(each.people, count),
        }
        for each in audit.splits
    )
    return [
        *_people_tables(say("audit.raters"), audit.raters, say),
        *agreement_tables(audit.between_judges, say),
        *tabulate(say, say("audit.splits"), splits, say("audit.splits_note", count=count(audit.split_cases))),
    ]
