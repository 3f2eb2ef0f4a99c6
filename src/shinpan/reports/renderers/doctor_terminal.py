"""What `doctor` found, in the terminal."""

from typing import TYPE_CHECKING

from rich.console import Console

from shinpan.messages import message
from shinpan.reports.display import count, money
from shinpan.reports.interface_words import Words
from shinpan.reports.renderers.terminal import plain_text, print_list, print_note, print_tables
from shinpan.reports.tables.cell_types import Numeral, Row
from shinpan.reports.tables.table import tabulate
from shinpan.text import Language

if TYPE_CHECKING:
    from shinpan.pipeline.doctor.diagnosis import Checkup, Diagnosis

_FINDINGS = ("reached", "key_accepted", "schema", "probabilities")


def print_diagnosis(diagnosis: "Diagnosis", language: Language, console: Console) -> None:
    say = Words(language)

    def words(key: str, **values: object) -> str:
        return message(f"doctor.{key}", **values)[language]

    def title(checkup: "Checkup") -> str:
        return f"{message(f'calls.role.{checkup.role}')[language]} {checkup.name}"

    def findings(checkup: "Checkup") -> Row:
        found = {name: getattr(checkup, name) for name in _FINDINGS}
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

    console.print(plain_text(diagnosis.headline, console, "bold green" if diagnosis.ok else "bold red"))
    print_tables(tabulate(say, words("title.findings"), map(findings, diagnosis.checkups)), console)
    for each in diagnosis.checkups:
        said = tuple(filter(None, (each.problem, each.remedy, *each.notes)))
        print_list(title(each), said, "-" if each.ok else "!", console)
    if diagnosis.ok:
        total = () if diagnosis.cost is None else (words("total", cost=money(diagnosis.cost)),)
        print_tables(tabulate(say, words("title.price"), map(price, diagnosis.checkups), *total), console)
    for note in diagnosis.notes:
        print_note(note, console, indent=2)
