"""The report of a run, in one order: the decision, its causes, the evidence, the cases, the details."""

from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from shinpan.messages import message
from shinpan.reports import blocks, classes, edits, plots, tables
from shinpan.reports.blocks import TONES, Badge, Block, Bullets, Footer, Group, Only, Report, Row, Table
from shinpan.reports.case_list import CaseList
from shinpan.reports.cases import worst_case_tables
from shinpan.reports.evidence import evidence_tables
from shinpan.reports.items import lost_item_entries, lost_item_tables
from shinpan.reports.judges import health_tables
from shinpan.reports.links import with_links
from shinpan.reports.words import (
    Words,
    call_facts,
    count,
    explaining_facts,
    missing_facts,
    suggest_commands,
    token_facts,
    usage_facts,
)
from shinpan.result import Edit, Result, SinceLastRun
from shinpan.run_record import RunFacts, RunOrigin, RunRecord
from shinpan.text import Language

_ICONS = {"pass": "✅", "fail": "❌", "inconclusive": "⚠️", "invalid": "🚫", None: "📊"}
_TERMINAL_ROWS = 40  # of a table of details
_OPEN_WARNINGS = 3  # on a page, which folds the others


class _Summary(Struct, frozen=True, kw_only=True):
    """What every medium says first."""

    headline: blocks.Headline
    causes: tuple[str, ...]
    warnings: tuple[str, ...]
    evidence: list[Table]  # one, unless a ranking has failures under it
    edits: tuple[Edit, ...]  # from a saved run that is the baseline
    since: SinceLastRun | None
    is_only_since: bool  # nothing is gated, and the changes since the last run have every mean
    worst_cases: list[Table]  # one or none
    lost_items: list[Table]  # the same
    advice: tuple[str, ...]
    commands: list[str]
    facts: list[str]


class _Room(Struct, frozen=True):
    """How many items of each part of a summary are printed."""

    causes: int = 4
    warnings: int = 6
    rows: int = 14
    lines: int = 8  # of prompts' differences
    items: int = 5  # of checklists
    cases: int = 5
    advice: int = 4
    commands: int = 3


_ADVICE_ON_CASES = ("read_worst_cases", "read_failed_checks")  # it goes when they do
_ALL = _Room(*[10**6] * 8)
# A summary that is too long gives these up in turn, each down to the number beside it.
_CUTS = (
    {"cases": 3, "causes": 2, "advice": 3, "rows": 10, "warnings": 3},
    {"items": 3, "lines": 4, "cases": 2, "commands": 1, "rows": 6, "advice": 2, "warnings": 2},
    {"cases": 1, "lines": 2, "causes": 1, "rows": 5, "warnings": 1},
    {"items": 2, "cases": 0, "advice": 1, "rows": 2, "lines": 0},
    {"items": 0},
)


def run_report(
    record: RunRecord, *, verbose: bool = True, grid: Block | None = None, actions: Sequence[Block] = ()
) -> Report:
    """Return a run's whole report, or without `verbose`, a summary that fits a terminal's screen.

    The app gives its own `grid` of cases, and `actions` to go under the decision.
    """
    result, say = record.result, Words(record.rules.language, record.result.titles)
    summary = _summarize(record, say)
    if not verbose:
        return Report(say, [blocks.OneScreen([list(_in_terminal(summary, room, say)) for room in _rooms()])])
    health: list[Block] = [_judge_card(record, say), *health_tables(result, say)]
    versions = Only(["page"], edits.version_cards(record, say))
    sections = [
        Group("section", say("page.results"), [*_results(result, say), versions], id="results"),
        Group("section", say("page.health"), health, id="judge"),
    ]
    # The media with no plots list the same sections' tables.
    details = [each for each in blocks.blocks_for("markdown", sections, flat=True) if isinstance(each, Table)]
    facts = [
        *token_facts(result.run_usage or result.usage, say),
        say("fact.signature", signature=result.signature),
    ]
    footer = Footer([say.sentences(facts)])
    folded = Group("folded", say("title.more"), [*(table.without("p_raw") for table in details), footer])
    cases, ids = CaseList(record, say), set(record.by_case["id"].unique())
    page = [_page_summary(summary, record, actions, say), grid or cases.widget(), *sections]
    content: list[Block] = [
        *_summary_blocks(summary, say),
        Only(["terminal"], [*(table.first(_TERMINAL_ROWS, say) for table in details), footer]),
        Only(["markdown"], [folded]),
        Only(["page"], list(with_links(page, ids, cases.choices))),
    ]
    return Report(say, content, record.name, f"{summary.headline.badge} · {record.name}", page_links(say))


def page_links(say: Words) -> dict[str, str]:
    return {id: say(f"page.{id}") for id in ("decision", "cases", "results", "judge")}


def summary_report(result: Result) -> Report:
    """Return the summary, uncut, for a reader who cannot ask for more."""
    say = Words("en", result.titles)
    return Report(say, _summary_blocks(_summarize(result, say), say))


def explanation_report(result: Result, language: Language) -> Report:
    say = Words(language, result.titles)
    summary = _summarize(result, say)
    content: list[Block] = [
        summary.headline,
        Bullets("", summary.warnings, "!", "doubt"),
        *tables.kind_tables(result, say, examples=2),
        Footer([say.sentences(usage_facts(result.usage, say))]),
    ]
    return Report(say, content)


def _summarize(run: RunRecord | Result, say: Words) -> _Summary:
    """Word the summary. A result alone has no number, no suite to name in a command, and no texts."""
    result, origin, facts, cases = (
        (run, RunOrigin(), RunFacts(), ())
        if isinstance(run, Result)
        else (run.result, run.origin, run.facts, run.cases)
    )
    wording, is_ranking = result.wording(say.language), bool(result.ranking) and result.decision is None
    badge = Badge(say.decision("ranking" if is_ranking else result.decision), TONES[result.decision])
    about, since, runs = _run_facts(result, origin, say), result.since_last_run, result.compared_runs
    headline = say.sentences(
        [wording.headline, *([edits.since_sentence(since, result.cases.judged, say)] if since else [])]
    )
    compared = {each.name for each in since.changes if each.after is not None} if since else set()
    is_only_since = result.decision is None and compared >= {each.criterion for each in result.systems}
    is_only_since &= since is not None
    add_baseline = message("explanation.advice.add_baseline")[say.language]  # `compare` is suggested instead
    return _Summary(
        headline=blocks.Headline(headline, badge, _ICONS[result.decision], say.sentences(about)),
        causes=wording.reasons if wording.causes is None else wording.causes,
        warnings=wording.warnings,
        evidence=[replace(table, explains_bars=True) for table in evidence_tables(result, say)],
        # The lowest scores of a ranking are those of systems that nobody will use.
        worst_cases=[]
        if is_ranking or (is_only_since and since and since.cases)
        else worst_case_tables(result, cases, say),
        lost_items=lost_item_tables(result, say),
        edits=(runs and runs.edits) or (),
        since=since,
        is_only_since=is_only_since,
        advice=tuple(each for each in wording.advice if not (since and each == add_baseline)),
        commands=suggest_commands(_next_steps(result, facts, origin), origin.arguments, say),
        facts=about,
    )


def _run_facts(result: Result, origin: RunOrigin, say: Words) -> list[str]:
    cases, stop, facts = result.cases, result.early_stop, []
    if origin.created:
        key = "fact.analysed" if origin.number is None else "fact.named_run" if origin.name else "fact.run"
        facts.append(say(key, number=origin.number, name=origin.name, created=origin.created))
    facts += edits.saved_run_facts(result, say)
    counts = {"total": cases.total, "judged": cases.answered, "incomplete": cases.incomplete}
    written = {name: count(each) for name, each in counts.items()}
    whole = count(cases.answered - cases.incomplete)
    facts.append(say("fact.incomplete" if cases.incomplete else "fact.cases", whole=whole, **written))
    if cases.model_written:
        own = cases.total - cases.model_written
        key = "fact.model_written" if own > 0 else "fact.all_model_written"
        facts.append(say(key, written=count(cases.model_written), own=count(own)))
    facts += missing_facts(result.missing, say)
    if stop and stop.stopped:
        facts.append(say("fact.stopped", looks=stop.looks, calls=count(stop.calls_saved)))
    facts += call_facts(result.run_usage or result.usage, say)
    return facts + explaining_facts(result.usage, say) if result.run_usage else facts


def _next_steps(result: Result, facts: RunFacts, origin: RunOrigin) -> Iterator[tuple[str, ...]]:
    """Yield the verb and the arguments of each command that is worth running next."""
    if (runs := result.compared_runs) and runs.candidate:  # the other commands are about the latest run
        yield ("view",)
        is_plain = ":" not in runs.candidate.called and runs.candidate.run != runs.baseline.run
        yield from [("pin", str(runs.candidate.run))] if result.decision == "pass" and is_plain else ()
        return
    if (since := result.since_last_run) and origin.number:
        yield ("compare", str(since.run), str(origin.number))
        yield ("view",)
    elif facts.unapplied == "baseline" and origin.number:
        yield ("pin", str(origin.number))
    is_judged = bool(result.usage.calls or result.usage.cached)
    is_bad = result.decision in ("fail", "inconclusive")
    to_read = [
        *(case.id for case in result.worst_cases if is_bad),
        *(each.errors[0].cases[0] for each in result.failures),
        *(each.example for each in result.missing if each.example and each.cause == "unreadable"),
    ]
    if to_read and to_read[0].isprintable():
        yield ("show", "--", to_read[0]) if to_read[0].startswith("-") else ("show", to_read[0])
    if not is_judged or result.decision == "invalid":
        return
    is_checked = any(each.other == "people" for each in result.agreement)
    more_cases_settle = any(need.add == "cases" for need in result.needs[:1])
    if result.decision == "fail" and not result.failure_kinds and result.worst_cases:
        yield ("explain",)
    if facts.label_warnings or (
        result.decision == "inconclusive" and not (more_cases_settle or result.early_stop)
    ):
        yield ("review",)
    elif not is_bad and not is_checked:
        yield ("audit",)


def _page_summary(summary: _Summary, record: RunRecord, actions: Sequence[Block], say: Words) -> Group:
    """Keep a page's summary short, since the grid follows it. It shows how any two systems differ."""

    def folded(title: str, items: Sequence[str]) -> list[Block]:
        return [Group("folded", title, [Bullets("", items)])] if items else []

    more, since = summary.warnings[_OPEN_WARNINGS:], summary.since
    evidence = [replace(each, shows_title=each.title != say("evidence.title")) for each in summary.evidence]
    edited = list(edits.edit_blocks(since.edits, say)) if since and since.edits else []
    content: list[Block] = [
        summary.headline,
        Bullets("", summary.causes),
        blocks.warning_list(summary.warnings[:_OPEN_WARNINGS], say),
        *folded(say("grid.more_warnings", count=len(more)), more),
        *([] if summary.is_only_since else evidence),
        *(edits.since_blocks(replace(since, edits=None), say, cases=0) if since else ()),
        *([Group("part", say("edit.title"), edited)] if edited else edits.baseline_edits(record, say)),
        *actions,
        *folded(say("title.advice"), (*summary.advice, *summary.commands)),
    ]
    return Group("summary", "", content, id="decision")


def _summary_blocks(summary: _Summary, say: Words) -> list[Block]:
    of_runs = Group("part", say("edit.title"), list(edits.edit_blocks(summary.edits, say)))
    content: list[Block] = [
        summary.headline,
        Bullets("", summary.causes),
        blocks.warning_list(summary.warnings, say),
        *summary.evidence,
        *([of_runs] if summary.edits else []),
        *(edits.since_blocks(summary.since, say) if summary.since else ()),
        *summary.lost_items,
        *summary.worst_cases,
        Bullets(say("title.advice"), (*summary.advice, *summary.commands)),
        Footer([say.sentences(summary.facts)]),
    ]
    return [
        Only(["markdown", "notebook"], [Group("summary", "", content, id="decision")]),
        Only(["terminal"], list(_in_terminal(summary, _ALL, say))),
    ]


def _rooms() -> Iterator[_Room]:
    """Yield ever less room, by one item at a time."""
    yield (room := _Room())
    for part, least in (cut for cuts in _CUTS for cut in cuts.items()):
        while (size := getattr(room, part)) > least:
            yield (room := replace(room, **{part: size - 1}))


def _in_terminal(summary: _Summary, room: _Room, say: Words) -> Iterator[Block]:
    """Yield the summary with few titles, and with as many items as there is room for."""
    yield summary.headline
    yield Bullets("", summary.causes[: room.causes])
    yield Bullets("", summary.warnings[: room.warnings], "!", "doubt")
    for table in () if summary.is_only_since and room != _ALL else summary.evidence:
        yield _compact(table.first(room.rows, say, "evidence.more_rows"), say)
    lines = None if room == _ALL else room.lines
    if summary.edits:
        yield Group("part", say("edit.title"), list(edits.edit_blocks(summary.edits, say, lines)))
    if summary.since:
        yield from edits.since_blocks(summary.since, say, lines=lines, rows=room.rows, cases=room.cases)
    for table in summary.lost_items if room.items else ():
        yield table if room == _ALL else lost_item_entries(table, room.items)
    for table in summary.worst_cases if room.cases else ():
        entries = [_case_lines(row) for row in table.rows[: room.cases]]
        yield blocks.Entries(table.title, entries, wraps=room == _ALL)
    about_cases = [message(f"explanation.advice.{key}")[say.language] for key in _ADVICE_ON_CASES]
    advice = [each for each in summary.advice if room.cases or each not in about_cases]
    yield Bullets(say("title.advice"), (*advice[: room.advice], *summary.commands[: room.commands]))
    hidden = len(summary.warnings[room.warnings :])
    more = say("fact.verbose_with_warnings" if hidden else "fact.verbose", count=hidden)
    yield Footer([say.sentences([*summary.facts, *([] if room == _ALL else [more])])])


def _compact(table: Table, say: Words) -> Table:
    """Fit a table of evidence to a terminal. The means may go only where every row has its change."""
    has_changes = "change" in table.headings and all(row.get("change") is not None for row in table.rows)
    is_starred = any(isinstance(cell := row.get("outcome"), Badge) and not cell.decides for row in table.rows)
    return replace(
        table,
        shows_title=False,
        expendable=(("gain_bar", "scale_bar", "n"), ("before", "after") if has_changes else ()),
        # The starred rows may have been cut.
        notes=tuple(note for note in table.notes if is_starred or note != say("note.not_gated")),
    )


def _case_lines(row: Row) -> list[tuple[str, str]]:
    """Return what was asked on one line, and what the judge made of the answer on the next."""
    case, asked, reason = (str(row[column] or "") for column in ("case", "input", "reason"))
    found = " ".join(str(row[column]) for column in ("system", "values") if row[column])
    return [(case, asked), (found, reason)] if asked or reason else [(case, found)]


def _results(result: Result, say: Words) -> Iterator[Block]:
    """Yield the details of how the systems did. Where a page has a plot, its tables are folded under it."""

    def folded(figures: list[Table]) -> list[Group]:
        return [Group("folded", say("page.figures"), figures)] if figures else []

    result = tables.without_rule_comparisons(result)
    yield from plots.ranking_cards(result, say)
    yield from map(blocks.wide_card, tables.rule_tables(result, say))
    if compared := tables.comparison_tables(result, say):
        against = say("page.against", baseline=result.comparisons[0].baseline)
        title = compared[0].title if len(result.candidates) == 1 else against
        yield Group("card", title, [*plots.forest_plots(result, say), *folded(compared)])
    scores = tables.score_tables(result, say)
    yield Only(["terminal", "markdown"], scores)
    if kinds := tables.kind_tables(result, say):
        rates, examples = tables.kind_tables(result, say, examples=3)
        yield Only(["page"], [Group("card", rates.title, [rates, examples])])
        yield Only(["terminal", "markdown"], kinds)
    yield Only(["page"], list(map(blocks.wide_card, lost_item_tables(result, say))))  # others summarise it
    yield from classes.part_cards(result, say)
    yield from map(blocks.wide_card, tables.system_tables(result, say))
    verdicts = tables.verdict_tables(result, say)
    if plot := list(plots.verdict_plots(result, say)):
        yield Group("card", say("title.verdicts"), [*plot, *folded(verdicts)])
    else:
        yield Only(["terminal", "markdown"], verdicts)
    figures = plots.distribution_figures(result, say)
    yield Only(["page"], [] if compared and figures else scores)
    if figures:
        content = [Group("figures", "", figures), *(folded(scores) if compared else ())]
        card = Group("half_card" if len(figures) == 1 else "card", say("title.distributions"), content)
        yield Only(["page"], [card])
    yield from tables.further_tables(result, say)
    if len(breakdowns := tables.breakdown_tables(result, say)) > 2:
        folds = [Group("folded", table.title, [table]) for table in breakdowns]
        yield Group("card", say("page.breakdowns"), folds)
    else:
        yield from breakdowns


def _judge_card(record: RunRecord, say: Words) -> Group:
    result, judges = record.result, record.judgments["judge"].drop_nulls().unique(maintain_order=True)
    sentences = [
        say("page.judged_by", judges=", ".join(judges)) if len(judges) else "",
        "" if result.missing else say("page.none_missing"),
        "" if any(each.other == "people" for each in result.agreement) else say("page.no_labels"),
        say.sentences(token_facts(result.run_usage or result.usage, say)),
        say("fact.signature", signature=f"`{result.signature}`"),
    ]
    return Group("card", say("page.judge"), [Bullets("", [each for each in sentences if each])])
