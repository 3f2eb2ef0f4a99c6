"""The tables on rules: how each system did under them, and why its cases failed."""

from msgspec.structs import replace

from shinpan.reports.display import count, one_line
from shinpan.reports.interface_words import Words
from shinpan.reports.tables.cell_types import TONES, Badge, Row, numerals
from shinpan.reports.tables.table import Table, tabulate
from shinpan.result import Result, RuleOutcome

_MOST_EXAMPLES = 10


def without_rule_comparisons(result: Result) -> Result:
    """For display. "Within margin" beside a broken rule would say that its failures are tolerated."""
    ruled = {rule.criterion for rule in result.rules if not rule.must_pass}
    ruled -= {each.criterion for each in result.comparisons if each.gated}
    return replace(
        result,
        comparisons=tuple(each for each in result.comparisons if each.criterion not in ruled),
        task_comparisons=tuple(each for each in result.task_comparisons if each.criterion not in ruled),
    )


def rule_name(rule: RuleOutcome, say: Words) -> str:
    name = say.criterion(rule.criterion)
    return say("note.must_pass", criterion=name) if rule.must_pass else name


def rule_tables(result: Result, say: Words) -> list[Table]:
    rules = sorted(result.rules, key=lambda rule: not (rule.gated and rule.outcome == "broken"))
    notes = [] if all(rule.gated for rule in rules) else [say("note.not_gated")]
    gated = [rule for rule in rules if rule.gated]
    several = len({rule.system for rule in gated}) > 1
    each = max(_MOST_EXAMPLES // max(sum(rule.failures > 0 for rule in gated), 1), 1)
    examples = {
        (case.id, rule.system, rule.criterion): {
            "case": case.id,
            "system": rule.system if several else None,
            "criterion": say.criterion(rule.criterion),
            "reason": case.reason and one_line(say.reason(case.reason), 200),
        }
        for rule in gated
        for case in rule.examples[:each]
    }
    more = len({(id, rule.system, rule.criterion) for rule in gated for id in rule.cases}) - len(examples)
    return [
        *tabulate(say, say("title.rules"), (_rule_row(rule, say) for rule in rules), *notes),
        *tabulate(
            say,
            say("title.rule_cases"),
            examples.values(),
            *([say("note.more_cases", count=more)] if more else []),
        ),
    ]


def rule_outcome(rule: RuleOutcome, say: Words) -> Badge:
    tone = TONES[rule.outcome] if rule.gated else "plain"
    return Badge(say(f"outcome.rule_{rule.outcome}"), tone, rule.gated)


def _rule_row(rule: RuleOutcome, say: Words) -> Row:
    return {
        "criterion": rule_name(rule, say),
        "system": rule.system,
        **numerals(
            count,
            n=rule.total,
            failures=rule.failures,
            allowed=rule.allowed,
            unassessed=rule.unassessed or None,
        ),
        "outcome": rule_outcome(rule, say),
    }
