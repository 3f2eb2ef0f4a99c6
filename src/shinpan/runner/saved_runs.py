"""Saved runs by number or name: naming one, pinning one, and finding the one that a new run follows."""

import os
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
import polars as pl

from shinpan.calls import SYSTEM_FAILED
from shinpan.cases import Case
from shinpan.data.cells import name_key
from shinpan.errors import InputError, choices_hint
from shinpan.messages import message
from shinpan.providers.secrets import is_placeholder, masked_text, masked_value
from shinpan.result import RunSystem
from shinpan.run_record import RunRecord, SystemVersion, own_systems
from shinpan.store import FILE_NAME, Store, latest_runs, load_run, run_names, save_run_name
from shinpan.suite.schema import Suite
from shinpan.text import Text, short

RunName = int | str  # a run's number or name. A colon and a system's name may follow
_LONGEST_NAME = 60


@dataclass(frozen=True, repr=False)
class SavedSystem:
    """One system of a saved run."""

    record: RunRecord
    system: str

    @property
    def number(self) -> int:
        assert self.record.origin.number is not None
        return self.record.origin.number

    @property
    def version(self) -> SystemVersion | None:
        return self.record.versions.get(self.system)

    def has_answered(self, case: Case) -> bool:
        """Say whether the system made an output for one of its run's cases, or failed by its own fault."""
        return any(
            self.system in trial.outputs
            or ((fault := (trial.faults or {}).get(self.system)) is not None and fault.cause == SYSTEM_FAILED)
            for trial in case.trials
        )

    @property
    def lacking(self) -> int:
        """The suite's cases of that day that it has no output for, after a limit or a stop."""
        record = self.record
        unanswered = sum(not self.has_answered(case) for case in record.cases)
        return record.facts.left_out + unanswered if record.rules.paired else 0

    def described(self, *taken: str | None) -> RunSystem:
        """Say which it is, and choose what to call it beside the names that are `taken`."""
        name, by_number = self.record.origin.name, f"run-{self.number}"
        which = "" if own_systems(self.record.result) == [self.system] else f":{self.system}"
        options = [*([name + which] if name else []), by_number + which, f"{by_number}:{self.system}"]
        called = next((each for each in options if each not in taken), f"{options[-1]} (saved)")
        return RunSystem(run=self.number, name=name, system=self.system, called=called, lacking=self.lacking)


def checked_name(written: str) -> str:
    """Return a name for a run, or refuse one that could not be typed to find the run again."""
    if fault := name_fault(written):
        raise InputError(fault.en)
    return " ".join(written.split())


def name_fault(written: str) -> Text | None:
    """Say why a run cannot have this name, if it cannot."""
    name = " ".join(written.split())
    if not name or len(name) > _LONGEST_NAME or not name.isprintable():
        return message("history.refused.length", most=_LONGEST_NAME)
    plain = unicodedata.normalize("NFKC", name)
    if _number_in(plain) is not None:
        return message("history.refused.number", name=name)
    if ":" in plain or "`" in plain or plain.startswith("-"):
        return message("history.refused.signs", name=name)
    return None


def find_run(store: Store, suite: Suite | None, written: RunName) -> int:
    """Return the number of a suite's run. Of several runs with one name, it is the latest."""
    plain, title = unicodedata.normalize("NFKC", str(written)).strip(), suite.name if suite else None
    names = run_names(store, title)
    if (number := _number_in(plain)) is None:
        names = run_names(store, title, _place_in(suite, store)) if suite else names
        named = [each for each, name in names.items() if name and name_key(name) == name_key(plain)]
        exact = [each for each in named if names[each] == str(written)]
        number = max(exact or named, default=None)
    if number in names:
        return number
    known = [name for name in names.values() if name]
    hint = choices_hint(plain, known) if known and not plain.isdecimal() else ""
    raise InputError(
        f"The store {store.file} holds no run {short(str(written))}{f' of {title!r}' if suite else ''}. "
        f"{hint}{' ' * bool(hint)}`shinpan history` lists its runs, and --store names another store."
    )


def find_system(store: Store, suite: Suite, written: RunName) -> SavedSystem:
    """Return a run's candidate, or the system that is named after a colon, as in `3:old`."""
    run, _, system = str(written).partition(":")
    record = load_run(store, find_run(store, suite, run))
    made = dict.fromkeys(name for case in record.cases for trial in case.trials for name in trial.outputs)
    own, where = own_systems(record.result), f"Run {record.origin.number}"
    if not system and len(own) > 1:
        raise InputError(f"{where} has several systems: {', '.join(own)}. Name one, as in {run}:{own[0]}")
    if system and system not in made:
        raise InputError(f"{where} has no outputs of '{short(system)}'. {choices_hint(system, made)}")
    if not (system or (own and own[0] in made)):
        raise InputError(f"{where} has no outputs, so it cannot be compared. Choose another run.")
    return SavedSystem(record, system or own[0])


def rename_run(store: Store, suite: Suite, run: RunName, name: str) -> None:
    """Give a run a name, or with an empty one take its name away."""
    save_run_name(store, find_run(store, suite, run), checked_name(name) if name.strip() else None)


def previous_system(store: Store, suite: str, place: str, system: str) -> SavedSystem | None:
    """Return what a lone system was in the suite's last usable run."""
    for entry in latest_runs(store, suite, place):
        own = own_systems(entry.result)
        if entry.result.decision != "invalid" and (system in own or len(own) == 1):
            return SavedSystem(load_run(store, entry.id), system if system in own else own[0])
    return None


def pin_run(suite: Suite, store: Store, run: RunName | None) -> None:
    """Make a saved run the suite's baseline, or with None undo that."""
    if run is None:
        return store.remember(_pin_note(suite, store), None)
    if suite.against is not None:
        raise InputError("The suite's `against` overrides a pin. Remove it, and use --against where needed.")
    pinned = find_system(store, suite, run).described()
    return store.remember(_pin_note(suite, store), msgspec.json.encode(pinned).decode())


def pin_of(suite: Suite, store: Store) -> RunSystem | None:
    """Return the run that is pinned for a suite, under the name that the run has today."""
    if (note := store.recall(_pin_note(suite, store))) is None:
        return None
    pinned = msgspec.json.decode(note, type=RunSystem)
    return msgspec.structs.replace(pinned, name=run_names(store, suite.name).get(pinned.run))


def pinned_baseline(suite: Suite, store: Store, *, to_run: bool) -> SavedSystem | None:
    """Return the pinned system that a run is gated against. Unless it is `to_run`, that of the last run."""
    if suite.against is not None or suite.overrides_pin:
        return None
    if to_run:
        pinned = pin_of(suite, store)
    else:
        last = next(latest_runs(store, suite.name, _place_in(suite, store)), None)
        pinned = last.result.compared_runs.baseline if last and last.result.compared_runs else None
    return SavedSystem(load_run(store, pinned.run), pinned.system) if pinned else None


def with_secrets_masked(record: RunRecord, secrets: Collection[str]) -> RunRecord:
    """Mask the secrets that are known today, which may not have been when the run was saved."""
    if all(map(is_placeholder, secrets)):
        return record
    written = pl.col("reason", "details").map_elements(lambda text: masked_text(text, secrets), pl.String)
    return replace(
        record,
        judgments=record.judgments.with_columns(written),
        cases=masked_value(record.cases, secrets),
        versions=masked_value(record.versions, secrets),
        result=masked_value(record.result, secrets),
    )


def place_of(suite: Suite, store: Path | None) -> str:
    """Tell apart suites of one name that share a store, in a way that holds in another clone."""
    folder = suite.folder.resolve()
    if store is None or store.resolve().parent == folder:
        return ""
    root = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    with suppress(ValueError):  # Windows has no path from one drive to another
        folder = Path(os.path.relpath(folder, root or store.resolve().parent))
    is_outside = not (root and store.resolve().is_relative_to(root))
    return "" if folder == Path() and is_outside else ascii(folder.as_posix())


def _place_in(suite: Suite, store: Store) -> str:
    return run_place(suite, store.file)


def run_place(suite: Suite, store: Path) -> str:
    """Return the place of a suite's runs, whether the store is named by its folder or by its file."""
    return place_of(suite, store.parent if store.name == FILE_NAME else store)


def _pin_note(suite: Suite, store: Store) -> str:
    return f"pin:{_place_in(suite, store)}:{suite.name}"


def _number_in(written: str) -> int | None:
    """Read a run's number, also as reports and comparisons write it."""
    digits = written.lower().removeprefix("#").removeprefix("run").lstrip(" -")
    return int(digits) if digits.isdecimal() and len(digits) < 19 else None
