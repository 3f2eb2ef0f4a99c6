"""The result as JUnit XML. It fails exactly when the run's exit code is not 0."""

from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from shinpan.figure_styles import comparison_style, ratio_style, score_style
from shinpan.messages import listed
from shinpan.messages.amounts import amount
from shinpan.reports.display import interval, one_line, p_value
from shinpan.result import Comparison, Result, RuleOutcome
from shinpan.run_record import RunOrigin
from shinpan.text import printable

_MOST_CASES = 1000  # listed under one rule


def junit_xml(result: Result, name: str, origin: RunOrigin) -> str:
    """One test for the decision, and one for each rule, gated comparison and limit."""
    suite = Element("testsuite", name=one_line(name))
    properties = SubElement(suite, "properties")
    SubElement(properties, "property", name="decision", value=result.decision or "none")
    SubElement(properties, "property", name="signature", value=one_line(result.signature))
    if origin.number is not None and origin.created:
        suite.set("timestamp", f"{origin.created:%Y-%m-%dT%H:%M:%S}")
        SubElement(properties, "property", name="run", value=str(origin.number))
    for scores in result.systems:
        mean = score_style(scores.scale)(scores.shown.estimate)
        title = f"mean {scores.criterion} of {scores.system}"
        SubElement(properties, "property", name=one_line(title), value=mean)
    for summary in result.measures:
        mean = amount(summary.measure, summary.mean)
        SubElement(
            properties, "property", name=one_line(f"{summary.measure} of {summary.system}"), value=mean
        )

    story = [result.headline, *result.reasons, *result.warnings, *result.advice]
    _add_test(suite, name, "decision", _decision_status(result), story)
    for rule in (rule for rule in result.rules if rule.gated):
        title = f"{rule.system} keeps the rule: {rule.criterion}" + (" (must_pass)" if rule.must_pass else "")
        _add_test(suite, name, title, _rule_status(result, rule), _rule_lines(rule))
    for each in result.comparisons:
        if each.gated:
            title = f"{each.candidate} against {each.baseline}: {each.criterion}"
            _add_test(
                suite,
                name,
                title,
                _status(result, each.candidate, each.outcome, failing="worse"),
                [_figures(each)],
            )
    for ratio in result.measure_comparisons:
        if ratio.gated:
            title = f"{ratio.candidate} against {ratio.baseline}: {ratio.measure}"
            style = ratio_style(ratio)
            figures = f"{ratio.outcome}: ratio {style(ratio.ratio)} {interval(ratio.interval, style)}"
            _add_test(
                suite,
                name,
                title,
                _status(result, ratio.candidate, ratio.outcome, failing="worse"),
                [figures],
            )
    for limit in result.measure_limits:
        title = f"{limit.system}: {limit.measure} at most {amount(limit.measure, limit.max)}"
        status = _status(result, limit.system, limit.outcome, failing="missed")
        _add_test(suite, name, title, status, [f"{limit.outcome}: {amount(limit.measure, limit.estimate)}"])

    counted = {"tests": "testcase", "failures": "*/failure", "errors": "*/error", "skipped": "*/skipped"}
    totals = {total: str(len(suite.findall(path))) for total, path in counted.items()}
    suite.attrib.update(totals)
    root = Element("testsuites", totals)
    root.append(suite)
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _decision_status(result: Result) -> str | None:
    if result.decision == "invalid":
        return "error"
    if result.exit_code:
        return "failure"
    return "skipped" if result.decision == "inconclusive" else None


def _status(result: Result, system: str, outcome: str, *, failing: str) -> str | None:
    """A proven loss fails only where its candidate does: the gate lets a small one pass."""
    decision = result.candidates.get(system)
    if decision == "invalid" or outcome == "inconclusive":
        return "skipped"
    return "failure" if outcome == failing and decision == "fail" else None


def _rule_status(result: Result, rule: RuleOutcome) -> str | None:
    if rule.outcome == "kept":
        return None
    return (
        "failure"
        if rule.outcome == "broken" or result.candidates.get(rule.system) == "inconclusive"
        else "skipped"
    )


def _rule_lines(rule: RuleOutcome) -> list[str]:
    counts = f"{rule.outcome}: {rule.failures} of {rule.total} cases fail, {rule.allowed} allowed"
    counts += f", {rule.unassessed} not assessed" if rule.unassessed else ""
    reasons = {case.id: f": {case.reason}" for case in rule.examples if case.reason}
    named = f" ({listed(rule.cases).en})" if rule.cases else ""
    return [counts + named, *(one_line(id + reasons.get(id, "")) for id in rule.cases[:_MOST_CASES])]


def _figures(comparison: Comparison) -> str:
    style = comparison_style(comparison)
    measure = "win rate" if comparison.kind == "verdict" else "change"
    return (
        f"{comparison.outcome}: {measure} {style(comparison.estimate)} "
        f"{interval(comparison.interval, style)}, "
        f"adjusted p {p_value(comparison.p_adjusted)}, {comparison.n} cases"
    )


def _add_test(suite: Element, group: str, name: str, status: str | None, lines: list[str]) -> None:
    test = SubElement(suite, "testcase", classname=one_line(f"shinpan.{group}"), name=one_line(name))
    body = SubElement(test, status, message=one_line(lines[0])) if status else SubElement(test, "system-out")
    body.text = printable("\n".join(lines))
