"""The reports on what a new rubric did to a judge's agreement with people."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from shinpan.analysis.agreement import BeforeAndAfter
from shinpan.messages import message
from shinpan.reports.blocks import (
    Block,
    Bullets,
    Footer,
    Headline,
    Report,
    Table,
    numerals,
    tabulate,
    warning_list,
)
from shinpan.reports.words import Words, number, percent, usage_facts
from shinpan.text import Language, in_language

if TYPE_CHECKING:
    from shinpan.commands.align import Alignment


def alignment_report(aligned: "Alignment", language: Language, out: Path, suite_folder: Path) -> Report:
    """Return what `align` did. `out` is the file that it wrote the rubric to."""
    say, steps = Words(language), []
    guidelines = aligned.attempts[0].guidelines if aligned.attempts else ()
    if aligned.attempts:
        counts = {"guidelines": len(guidelines), "examples": len(aligned.attempts[0].examples)}
        steps = [message("tuning.wrote", file=out, attempts=len(aligned.attempts), **counts, **aligned.parts)]
        if aligned.gain:
            from_suite = os.path.relpath(out, suite_folder)
            steps.append(message("tuning.use_it", criterion=aligned.criterion, file=from_suite))
        else:
            steps.append(message("tuning.keep_old"))
    content: list[Block] = [
        Headline(aligned.headline),
        *_agreement_change_tables(aligned.agreement, say),
        Bullets(say("anchoring.guidelines"), guidelines),
        warning_list(aligned.warnings, say),
        Bullets(say("title.advice"), in_language(steps, language)),
        Footer([say.sentences(usage_facts(aligned.usage, say))]),
    ]
    return Report(say, content)


def anchoring_report(measured: BeforeAndAfter | None, language: Language) -> Report:
    """Return what a rubric's new examples did to the agreement with people."""
    say, outcome = Words(language), measured.outcome if measured else "unmeasured"
    headline = Headline(message(f"tuning.outcome.{outcome}")[language])
    return Report(say, [headline, *_agreement_change_tables(measured, say)])


def _agreement_change_tables(measured: BeforeAndAfter | None, say: Words) -> list[Table]:
    if not measured:
        return []
    styles = {"exact": percent, "weighted_kappa": number, "spearman": number, "distance": number}
    rows = (
        {
            "figure": say(f"anchoring.{name}"),
            **numerals(style, before=getattr(measured.before, name), after=getattr(measured.after, name)),
        }
        for name, style in styles.items()
    )
    low, high = measured.interval
    change = say("anchoring.change", cases=measured.cases, change=measured.change, low=low, high=high)
    return tabulate(say, say("anchoring.title"), rows, change)
