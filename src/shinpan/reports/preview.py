"""The reports on what a suite sends and what that costs: a dry run, `doctor` and `show`."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from shinpan.calls import Failure, Outcome, Reply, Request
from shinpan.cases import Case
from shinpan.data.transcripts import read_judged_output
from shinpan.judgments import Item, Judgment, read_details
from shinpan.messages import message
from shinpan.methods.checks import awaits_function
from shinpan.methods.spec import Question
from shinpan.providers.secrets import masked_text
from shinpan.reports import blocks
from shinpan.reports.blocks import Block, Numeral, Report, Row, Table, tabulate
from shinpan.reports.words import Words, count, money
from shinpan.text import Language

if TYPE_CHECKING:
    from shinpan.commands.doctor import Checkup, Diagnosis
    from shinpan.runner.forecast import DryRun, Forecast, SystemForecast
    from shinpan.runner.questions import Exchange
    from shinpan.systems.system import System


def forecast_report(forecast: "DryRun", work: str = "Judging", worker: str = "Judge") -> Report:
    def row(name: str, each: "SystemForecast | Forecast") -> Row:
        return {
            "System or judge" if forecast.systems else worker: name,
            "Calls": Numeral(f"{each.calls:,}"),
            "Cached": Numeral(f"{each.cached:,}"),
            "Tokens in": Numeral(f"{each.input_tokens:,}"),
            "Tokens out": Numeral(f"{each.output_tokens:,}"),
            "Price": Numeral("unknown" if each.cost is None else money(each.cost)),
        }

    price = "" if forecast.cost is None else f", for about {money(forecast.cost)}"
    outputs = f"{forecast.system_calls:,} new outputs and " if forecast.systems else ""
    headline = f"{work} {forecast.cases:,} cases would take {outputs}{forecast.calls:,} calls{price}."
    rows = [row(each.system, each) for each in forecast.systems]
    rows += [row(each.judge, each) for each in forecast.judges]
    tables = [Table("", {name: name for name in rows[0]}, tuple(rows), shows_title=False)] if rows else []
    footer = blocks.Footer(["Tokens and price are estimates.", *forecast.notes])
    return Report(Words("en"), [blocks.Headline(f"{headline} Nothing was called."), *tables, footer])


def doctor_report(diagnosis: "Diagnosis", language: Language) -> Report:
    say = Words(language)

    def words(key: str, **values: object) -> str:
        return message(f"doctor.{key}", **values)[language]

    def title(checkup: "Checkup") -> str:
        return f"{message(f'calls.role.{checkup.role}')[language]} {checkup.name}"

    def findings(checkup: "Checkup") -> Row:
        found = {
            name: getattr(checkup, name) for name in ("reached", "key_accepted", "schema", "probabilities")
        }
        cells = {
            name: None if is_so is None else words("yes" if is_so else "no") for name, is_so in found.items()
        }
        latency = None if checkup.latency is None else Numeral(words("seconds", seconds=checkup.latency))
        return {"called": title(checkup), **cells, "call_latency": latency}

    def price(checkup: "Checkup") -> Row:
        tokens = f"{checkup.input_tokens:,} + {checkup.output_tokens:,}" if checkup.input_tokens else None
        return {
            "called": title(checkup),
            "call_tokens": Numeral(tokens) if tokens else None,
            "calls": Numeral(count(checkup.calls)),
            "cost": Numeral(words("unknown") if checkup.cost is None else money(checkup.cost)),
        }

    content: list[Block] = [
        blocks.Headline(diagnosis.headline, tone="good" if diagnosis.ok else "bad"),
        *tabulate(say, words("title.findings"), map(findings, diagnosis.checkups)),
    ]
    for each in diagnosis.checkups:
        said = [sentence for sentence in (each.problem, each.remedy, *each.notes) if sentence]
        content.append(blocks.Bullets(title(each), said, "-" if each.ok else "!"))
    if diagnosis.ok:
        total = () if diagnosis.cost is None else (words("total", cost=money(diagnosis.cost)),)
        content += tabulate(say, words("title.price"), map(price, diagnosis.checkups), *total)
    return Report(say, [*content, *map(blocks.Note, diagnosis.notes)])


Trials = Sequence[tuple[Request, Outcome | None]]  # each request to a system, with what is stored for it
Asked = Sequence[tuple[Question, Sequence["Exchange"]]]


@dataclass(frozen=True, repr=False)
class Transcript:
    """What each system and judge is sent about one case, and what it answered."""

    case: Case
    systems: Sequence[tuple["System", Trials]]
    checks: Sequence[Judgment]
    judges: Sequence[tuple[str, Asked]]
    secrets: frozenset[str]  # which the report masks
    checklists: Sequence[Judgment] = ()  # their rows, as far as the store has the answers
    baseline: str | None = None


def transcript_report(transcript: Transcript) -> Report:
    case = transcript.case
    parts = [
        *(part for system, trials in transcript.systems for part in _system_parts(system, trials, case)),
        *_check_parts(transcript.checks, case),
        *(part for judge, asked in transcript.judges for part in _judge_parts(judge, asked, case)),
        *(part for row in transcript.checklists for part in _item_parts(row, transcript)),
    ]
    return Report(Words("en"), [blocks.Verbatim(masked_text(part, transcript.secrets)) for part in parts])


def _system_parts(system: "System", trials: Trials, case: Case) -> Iterator[str]:
    yield f"===== the system {system.name} on {case.id}"
    for sent in trials[0][0].messages:
        yield f"----- {'sent' if system.connect else sent['role']}\n{sent['content']}"
    for request, outcome in trials:
        trial = f" (trial {request.repeat})" if len(trials) > 1 else ""
        match outcome:
            case Reply():
                output = read_judged_output(system.output(outcome))
                yield f"----- output{trial}\n{output.text}"
                yield from (f"----- context\n{passage}" for passage in output.passages or ())
                if output.retrieved is not None:
                    yield f"----- retrieved: {', '.join(output.retrieved)}"
                if measures := output.measures:
                    yield "----- " + ", ".join(f"{name} {value:.4g}" for name, value in measures.items())
            case Failure():
                yield f"----- failed{trial}\n{outcome.message}"
            case None:
                yield f"----- no output is stored{trial}"
    yield ""


def _check_parts(checks: Sequence[Judgment], case: Case) -> Iterator[str]:
    for trial in case.each_trial() if checks else ():
        number = "" if trial.trial is None else f" (trial {trial.trial})"
        for system, output in trial.outputs.items():
            yield f"===== checks of {system} on {case.id}{number}"
            yield f"----- output\n{output.text}"
            for row in (row for row in checks if (row.system, row.trial) == (system, trial.trial)):
                absent = "its function is run by `shinpan run`" if awaits_function(row) else row.cause
                answer = (absent or "").replace("_", " ") if row.score is None else f"{row.score:.3g}"
                yield f"----- {row.criterion}: {answer}" + (f"\n{row.reason}" if row.reason else "")
            yield ""


def _judge_parts(judge: str, asked: Asked, case: Case) -> Iterator[str]:
    if not asked:
        why = "an output is lacking" if case.faults else "a check or identical outputs settle this case"
        yield f"===== {judge} is not asked: {why}."
    for question, exchanges in asked:
        systems = ", then ".join(question.shown)
        trial = "" if question.case.trial is None else f"trial {question.case.trial}, "
        yield f"===== {judge} on {case.id}: {systems} ({trial}repeat {question.request.repeat})"
        for exchange in exchanges:
            yield from _exchange_parts(exchange)


def _item_parts(row: Judgment, transcript: Transcript) -> Iterator[str]:
    def items_of(system: str | None) -> Sequence[Item]:
        own = (each for each in transcript.checklists if each.system == system)
        asked = row.criterion, row.judge, row.trial, row.repeat
        alike = (each for each in own if (each.criterion, each.judge, each.trial, each.repeat) == asked)
        return next((read_details(each.details).items or () for each in alike), ())

    which = [row.judge, row.trial is not None and f"trial {row.trial}", row.repeat and f"repeat {row.repeat}"]
    about = f" ({', '.join(said)})" if (said := [each for each in which if isinstance(each, str)]) else ""
    score = "no score" if row.score is None else f"{row.score:.3g}"
    yield f"===== {row.criterion} of {row.system} on {row.id}{about}: {score}"
    before = {each.text: each.is_kept for each in items_of(transcript.baseline)}
    for number, item in enumerate(items_of(row.system), 1):
        answer = {True: "met", False: "not met", None: "missing"}[item.met]
        notes = ["must pass"] * item.must_pass + ["lost"] * (
            item.is_kept is False and bool(before.get(item.text))
        )
        yield f"{number}. [{', '.join([answer, f'{item.points:+g}', *notes])}] {item.text}"
        if item.evidence:
            yield f"   {item.evidence}" + (" (not found in the case)" if item.verified is False else "")
    yield ""


def _exchange_parts(exchange: "Exchange") -> Iterator[str]:
    request = exchange.request
    if exchange.reply and exchange.reply.first_answer is not None:
        request = request.after(exchange.reply.first_answer)
    for sent in request.messages:
        is_supplied = sent["role"] == "assistant" and ("assistant", sent["content"]) in exchange.request.turns
        notes = ["supplied, not written by the model"] * is_supplied
        notes += [f"re-ask {request.reask}"] * bool(request.reask)
        yield f"----- {sent['role']}" + "".join(f" ({note})" for note in notes)
        yield sent["content"]
    if request.schema:
        yield f"----- schema\n{request.schema}"
    if exchange.reply is None:
        yield "----- no reply is stored\n"
    else:
        problem = f" (unreadable: {exchange.problem})" if exchange.problem else ""
        yield f"----- reply{problem}\n{exchange.reply.text}\n"
