"""The report on what `cases` added to a file, and what it dropped."""

from typing import TYPE_CHECKING

from shinpan.messages import message
from shinpan.reports.blocks import Block, Bullets, Footer, Headline, Note, Report, warning_list
from shinpan.reports.words import Words, money, one_line, token_facts

if TYPE_CHECKING:
    from shinpan.commands.make_cases import MadeCases

_MOST_TASKS = 8


def made_cases_report(made: "MadeCases") -> Report:
    say, usage = Words(made.language), made.usage

    def words(key: str, **values: object) -> str:
        return message(f"writing.{key}", **values)[made.language]

    holds = [words("copied", copied=made.copied)] if made.copied else []
    if made.total:
        holds.append(words("holds", total=made.total, groups=made.groups))
    if 0 < len(made.tasks) <= _MOST_TASKS:
        tasks = say.commas(f"{one_line(task, 40)} × {count:,}" for task, count in made.tasks.items())
        holds.append(words("tasks", tasks=tasks))
    spent = []
    if calls := usage.calls + usage.failed:
        spent += [words("calls", calls=calls), *token_facts(usage, say)]
        spent.append(say("fact.no_cost") if usage.cost is None else say("fact.cost", cost=money(usage.cost)))
    dropped = [f"{count:,} × {words(f'dropped.{cause}')}" for cause, count in made.dropped.items()]
    content: list[Block] = [
        Headline(made.headline),
        *([Note(say.sentences(holds))] if holds else []),
        Bullets(words("title_dropped"), dropped),
        *([Footer([say.sentences(spent)])] if spent else []),
        warning_list(made.warnings, say),
        Bullets(say("title.advice"), made.advice),
    ]
    return Report(say, content)
