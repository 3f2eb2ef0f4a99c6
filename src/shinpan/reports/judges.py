"""The reports on a judge: an audit and drift. A run's report shares some of their tables."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from shinpan.audit_result import Audit, Disagreement, Effect, Finding, HumanAgreement, JudgeAudit, Slice
from shinpan.messages import message
from shinpan.reports import blocks, plots
from shinpan.reports.blocks import (
    TONES,
    Badge,
    Block,
    Bullets,
    Footer,
    Group,
    Headline,
    Numeral,
    Report,
    Row,
    Table,
    estimate_cells,
    numeral,
    numerals,
    tabulate,
)
from shinpan.reports.items import item_agreement_tables
from shinpan.reports.words import (
    Words,
    count,
    fine,
    interval,
    money,
    number,
    one_line,
    percent,
    points,
    signed,
    suggest_commands,
    usage_facts,
)
from shinpan.result import Agreement, CascadeSummary, Position, Result
from shinpan.text import in_language

_EXPLAINED_JUDGES = 6  # in a terminal; the rest are only in the overview
_TERMINAL_ROWS = 14
_TERMINAL_DISAGREEMENTS = 5
_TERMINAL_REASON = 160  # characters
_PAGE_REASON = 600
_OPEN_JUDGES = 2  # on a page; the rest start folded
_PLOTTED_JUDGES = 12
_LABELS_TO_ALIGN = 45

_SHARES = ("accuracy", "after_swap", "precision", "recall")
_COEFFICIENTS = ("kappa", "weighted_kappa", "spearman", "kendall", "f1", "macro_f1", "micro_f1")
_STYLES = {**dict.fromkeys(_SHARES, percent), **dict.fromkeys(_COEFFICIENTS, number), "bias": signed}


def audit_report(audit: Audit, arguments: str | None = None, *, has_page: bool = False) -> Report:
    """Return the verdict, each judge's faults with their remedies, and the figures.

    A page gives every judge's figures, and a terminal only the leading judge's.
    """
    say = Words(audit.language, audit.titles)
    judges = sorted(audit.judges, key=lambda judge: judge.judge != audit.recommended)
    headline, badge = audit.headline[say.language], _fitness_badge(judges[0], say)
    warnings = blocks.warning_list(in_language(audit.warnings, say.language), say)
    overview, shared = _overview_table(audit, say), _shared_tables(audit, say)
    advice = Bullets(say("title.advice"), suggest_commands(_next_steps(audit), arguments, say))
    usage = usage_facts(audit.usage, say)

    summary: list[Block] = [
        Headline(headline, Badge(badge.text.capitalize(), badge.tone), beside_badge=judges[0].judge),
        warnings,
        replace(overview, shows_title=False),
        advice,
        blocks.Note(say.sentences([say("fact.analysed", created=datetime.now(UTC)), *usage])),
    ]
    sections = [_judge_section(judge, place, audit, say) for place, judge in enumerate(judges)]
    if between := [*shared, *_split_tables(audit, say)]:
        sections.append(Group("section", say("audit.shared"), between))

    splits = [say("audit.split_cases", count=audit.split_cases)] if audit.split_cases else []
    terminal: list[Block] = [
        Headline(headline),
        warnings,
        overview,
        *_judges_in_terminal(audit, judges[0], say),
        *(table.first(_TERMINAL_ROWS, say) for table in shared),
        advice,
        Footer([say.sentences([*splits, *usage, *([] if has_page else [say("audit.more")])])]),
    ]
    page = [Group("summary", "", summary), *sections]
    return Report(say, [blocks.Only(["terminal"], terminal), blocks.Only(["page"], page)], say("audit.title"))


def _judges_in_terminal(audit: Audit, leader: JudgeAudit, say: Words) -> Iterator[Block]:
    several = len(audit.judges) > 1
    for judge in audit.judges[:_EXPLAINED_JUDGES]:
        title = judge.summary[say.language] if several else say("audit.findings")
        yield _findings(title, judge.findings, say)
    if several:
        yield blocks.Heading(leader.judge)
    yield from (table.first(_TERMINAL_ROWS, say) for table in _judge_tables(leader, say))
    for table in _disagreement_tables(leader, say, _TERMINAL_REASON):
        yield table.without("input", "output").first(_TERMINAL_DISAGREEMENTS, say)
    yield Bullets(say("audit.not_measured"), in_language(leader.not_measured, say.language))


def _judge_section(judge: JudgeAudit, place: int, audit: Audit, say: Words) -> Group:
    language = say.language
    faults: list[Block] = [
        blocks.Callout(each.message[language], each.remedy[language], "bad" if each.disqualifies else "doubt")
        for each in judge.findings
    ]
    if judge.not_measured:
        faults += [
            blocks.Note(say("audit.not_measured")),
            Bullets("", in_language(judge.not_measured, language)),
        ]
    cards: list[Block] = [
        Group("card", judge.summary[language], faults),
        *map(blocks.wide_card, _disagreement_tables(judge, say, _PAGE_REASON)),
        *(_plot_cards(judge, say) if place < _PLOTTED_JUDGES else ()),
        *_judge_tables(judge, say),
    ]
    recommended = [Badge(say("audit.recommended"), "plain")] if judge.judge == audit.recommended else []
    badges = [_fitness_badge(judge, say), *recommended]
    is_open = place < _OPEN_JUDGES
    return Group("open_section" if is_open else "closed_section", judge.judge, cards, badges=badges)


def _plot_cards(judge: JudgeAudit, say: Words) -> Iterator[Group]:
    if judge.gaps:
        figure = Group("figure", "", [plots.gap_plot(judge.gaps, say)])
        folded = Group("folded", say("page.figures"), _gap_tables(judge, say))
        yield Group("half_card", say("audit.gaps"), [figure, blocks.Note(say("audit.gaps_note")), folded])
    if found := judge.calibration:
        figure = Group("figure", "", [plots.calibration_plot(found, say)])
        note = say(
            "audit.calibration_note",
            error=percent(found.error),
            over=points(found.overconfidence),
            interval=interval(found.interval, points),
            count=count(found.n),
        )
        yield Group("half_card", say("audit.calibration"), [figure, blocks.Note(note)])


def _next_steps(audit: Audit) -> list[tuple[str, ...]]:
    judge = audit.judges[0]
    # An audit counts outputs, and `align` counts cases.
    labelled = min(judge.cases, max((each.n for each in judge.agreement), default=0))
    if judge.disagreements and len(audit.judges) == 1 and labelled >= _LABELS_TO_ALIGN:
        return [("align", "--out", "aligned.yaml")]
    return [("review",)] if labelled < judge.cases else []


def drift_report(audit: Audit) -> Report:
    say = Words(audit.language, audit.titles)
    content: list[Block] = [
        Headline(audit.headline[say.language]),
        blocks.warning_list(in_language(audit.warnings, say.language), say),
    ]
    for judge in audit.judges:
        drifts = (each for each in judge.findings if each.fault == "drift")
        content.append(_findings(judge.judge, drifts, say))
        content += (table.without("against", "spearman") for table in _drift_tables(judge, say))
    return Report(say, [*content, Footer([say.sentences(usage_facts(audit.usage, say))])])


def _findings(title: str, findings: Iterable[Finding], say: Words) -> Bullets:
    """List the faults. Those that share a remedy share a paragraph."""
    paragraphs = [
        say.sentences([*(each.message[say.language] for each in faults), remedy])
        for remedy, faults in blocks.grouped(findings, lambda each: each.remedy[say.language]).items()
    ]
    return Bullets(title, paragraphs)


def _fitness_badge(judge: JudgeAudit, say: Words) -> Badge:
    return Badge(message(f"audit.fitness.{judge.verdict}")[say.language], TONES[judge.verdict])


def _overview_table(audit: Audit, say: Words) -> Table:
    recommended = Badge(say("standing.recommended"), "good")

    def row(judge: JudgeAudit) -> Row:
        only = judge.agreement[0] if len(judge.agreement) == 1 else None
        return {
            "judge": judge.judge,
            "verdict": _fitness_badge(judge, say),
            "standing": recommended if judge.judge == audit.recommended else None,
            "with_people": numeral(only.accuracy if only else None, percent),
            "consistency": numeral(judge.position.consistency, fine),
            "fairness": numeral(judge.position.fairness, fine),
            "stability": numeral(judge.position.stability, fine),
            "missing": numeral(judge.missing, percent),
            "n": numeral(judge.cases, count),
            "cost_per_case": numeral(judge.cost_per_case, money),
        }

    return tabulate(say, say("audit.judges"), map(row, audit.judges))[0]


def _agreement_rows(agreements: Sequence[HumanAgreement], say: Words) -> Iterator[Row]:
    for each in agreements:
        figures = [name for name in _STYLES if getattr(each, name) is not None]
        for place, name in enumerate(figures):
            bounds = each.intervals.get(name)
            yield {
                "criterion": "" if place else say.criterion(each.criterion),
                "rated": None if place else numeral(each.n, count),
                "figure": say(f"figure.{name}"),
                "estimate": numeral(getattr(each, name), _STYLES[name]),
                "interval": Numeral(interval(bounds, _STYLES[name])) if bounds else None,
            }


def _people_tables(title: str, agreements: Sequence[HumanAgreement], say: Words) -> list[Table]:
    labels = (
        {
            "issue_type": say.name("issue_type", label.label),
            "outputs": numeral(label.support, count),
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
        *tabulate(say, title, _agreement_rows(agreements, say), say("note.agreement")),
        *tabulate(say, say("audit.labels"), labels, say("audit.labels_note")),
        *tabulate(say, say("audit.matches"), matches, say("audit.matches_note")),
    ]


def _effect_cells(effect: Effect) -> Row:
    cells = estimate_cells("effect", effect.estimate, effect.interval, points)
    return {**cells, "n": numeral(effect.n, count)}


def _slice_tables(judge: JudgeAudit, say: Words) -> list[Table]:
    def name(part: Slice) -> str:
        if part.by == "length":
            return say.name("length", part.value)
        return say.criterion(part.value) if part.by == "criterion" else part.value

    rows = (
        {
            "part": f"{say(f'column.{each.by}')}: {name(each)}",
            "n": numeral(each.n, count),
            **numerals(percent, closeness=each.agreement, rest=each.rest),
            "excess": numeral(each.bias, points),
            "outcome": Badge(say("audit.systematic"), "bad") if each.systematic else None,
        }
        for each in sorted(judge.slices, key=lambda each: not each.systematic)
    )
    return tabulate(say, say("audit.slices"), rows, say("audit.closeness_note"))


def _bias_tables(judge: JudgeAudit, say: Words) -> list[Table]:
    rows = (
        {
            "bias": say(f"bias.{each.name}"),
            "against": say(f"against.{each.against}"),
            **_effect_cells(each.effect),
        }
        for each in judge.biases
    )
    return tabulate(say, say("audit.biases"), rows, say("audit.effect_note"))


def _probe_tables(judge: JudgeAudit, say: Words) -> list[Table]:
    rows = (
        {
            "probe": message(f"audit.probe.{each.name}")[say.language],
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


def _drift_tables(judge: JudgeAudit, say: Words) -> list[Table]:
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
    has_people = any(each.agreement_before is not None for each in judge.drift)
    notes = [say("audit.effect_note"), *([say("audit.closeness_note")] if has_people else [])]
    return tabulate(say, say("audit.drift"), rows, say.sentences(notes))


def _judge_tables(judge: JudgeAudit, say: Words) -> list[Table]:
    positions = [each for each in (judge.position, *judge.task_positions) if each.pairs]
    kappa = [] if judge.order_kappa is None else [say("audit.order_kappa", kappa=number(judge.order_kappa))]
    return [
        *_people_tables(say("audit.people"), judge.agreement, say),
        *item_agreement_tables(judge.items, say),
        *(replace(table, notes=(*table.notes, *kappa)) for table in _position_tables(positions, say)),
        *_probe_tables(judge, say),
        *_bias_tables(judge, say),
        *_drift_tables(judge, say),
        *_slice_tables(judge, say),
    ]


def _disagreement_tables(judge: JudgeAudit, say: Words, longest: int) -> list[Table]:
    """List where the judge and people differ, with each text cut to `longest` characters."""

    def answer(each: Disagreement, value: float) -> str:
        if each.rival is None:
            return Numeral(count(value))
        winner = each.system if value > 0.5 else each.rival
        return say("worth.tie") if value == 0.5 else say("case.wins", system=winner)

    def row(each: Disagreement) -> Row:
        texts = {"input": each.input, "output": None if each.rival else each.output}
        said = {
            "judge_reason": say.reason(each.reason or "", each.shown),
            "note": say.reason(each.note or ""),
        }
        return {
            "case": each.id,
            "system": " / ".join(filter(None, (each.rival, each.system))),
            "criterion": say.criterion(each.criterion) if several else None,
            **{column: text and one_line(say.excerpt(text), longest // 2) for column, text in texts.items()},
            "judge": answer(each, each.judge),
            "people": answer(each, each.people),
            **{column: one_line(text, longest) or None for column, text in said.items()},
        }

    several = len({each.criterion for each in judge.disagreements}) > 1
    title = say("audit.disagreements", count=count(len(judge.disagreements)))
    return tabulate(say, title, map(row, judge.disagreements))


def _gap_tables(judge: JudgeAudit, say: Words) -> list[Table]:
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


def _shared_tables(audit: Audit, say: Words) -> list[Table]:
    """Return the agreement among raters, and among judges."""
    return [
        *_people_tables(say("audit.raters"), audit.raters, say),
        *_agreement_tables(audit.between_judges, say),
    ]


def _split_tables(audit: Audit, say: Words) -> list[Table]:
    rows = (
        {
            "case": each.id,
            "criterion": say.criterion(each.criterion),
            "system": " / ".join(each.systems),
            "answers": ", ".join(f"{judge}: {count(value)}" for judge, value in each.values.items()),
            "people": numeral(each.people, count),
        }
        for each in audit.splits
    )
    return tabulate(say, say("audit.splits"), rows, say("audit.splits_note", count=count(audit.split_cases)))


def health_tables(result: Result, say: Words) -> list[Table]:
    """Return the tables on how the judges did in a run."""
    return [
        *_missing_tables(result, say),
        *_position_tables(result.position, say),
        *_agreement_tables(result.agreement, say),
        *_cascade_tables(result, say),
        *_mode_tables(result, say),
    ]


def _missing_tables(result: Result, say: Words) -> list[Table]:
    several = len({each.judge for each in result.missing}) > 1
    rows = (
        {
            "cause": say.name("cause", each.cause),
            "system": each.system,
            "judge": each.judge if several else None,
            "judgments": numeral(each.judgments, count),
            "such_as": each.example,
        }
        for each in result.missing
    )
    return tabulate(say, say("title.missing"), rows, say("note.judgments"))


def _position_tables(positions: Sequence[Position], say: Words) -> list[Table]:
    by_task, several = any(each.task for each in positions), len({each.judge for each in positions}) > 1
    rows = (
        {
            "judge": each.judge if several else None,
            "task": each.task or (say("name.all") if by_task else None),
            "consistency": Numeral(fine(each.consistency)),
            "fairness": Numeral(fine(each.fairness)),
            "stability": numeral(each.stability, fine),
            "pairs": numeral(each.pairs, count),
        }
        for each in sorted(positions, key=lambda each: each.task is not None)
    )
    is_repeated = any(each.stability is not None for each in positions)
    notes = [say("note.position"), *([say("note.stability")] if is_repeated else [])]
    return tabulate(say, say("title.position"), rows, say.sentences(notes))


def _agreement_tables(agreements: Sequence[Agreement], say: Words) -> list[Table]:
    rows = (
        {
            "judge": each.judge,
            "other": say("name.people") if each.other == "people" else each.other,
            "criterion": say.criterion(each.criterion),
            "rated": numeral(each.n, count),
            "accuracy": numeral(each.accuracy, percent),
            **numerals(number, kappa=each.kappa, spearman=each.spearman),
        }
        for each in agreements
    )
    return tabulate(say, say("title.agreement"), rows, say("note.agreement"))


def _cascade_facts(cascade: CascadeSummary, say: Words) -> list[str]:
    share, threshold = percent(cascade.escalated), number(cascade.threshold)
    facts = [say("fact.escalated", share=share, threshold=threshold, doubt=count(cascade.still_in_doubt))]
    if cascade.cost is not None:
        facts.append(say("fact.cascade_cost", cost=money(cascade.cost)))
    if cascade.cost_saved is not None:
        key = "fact.cascade_saved" if cascade.cost_saved >= 0 else "fact.cascade_lost"
        facts.append(say(key, amount=money(abs(cascade.cost_saved))))
    if cascade.target_agreement is not None:
        key = "fact.target_met" if cascade.target_met else "fact.target_missed"
        facts.append(say(key, target=percent(cascade.target_agreement)))
    return facts


def _cascade_tables(result: Result, say: Words) -> list[Table]:
    if not result.cascade:
        return []
    rows = (
        {"stage": str(place), "judge": judge, "calls": numeral(result.cascade.calls.get(judge, 0), count)}
        for place, stage in enumerate(result.cascade.stages, start=1)
        for judge in stage
    )
    return tabulate(say, say("title.cascade"), rows, say.sentences(_cascade_facts(result.cascade, say)))


def _mode_tables(result: Result, say: Words) -> list[Table]:
    rows = (
        {"system": "" if place else system, "mode": say.name("mode", mode), "judgments": numeral(rows, count)}
        for system, modes in result.modes.items()
        for place, (mode, rows) in enumerate(modes.items())
    )
    return tabulate(say, say("title.modes"), rows, say("note.judgments"))
