"""Finished runs, kept as JSON and Parquet so that later releases can read them."""

import io
import zlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime

import msgspec
import polars as pl
from msgspec import Struct
from pydantic import ValidationError

from shinpan.cases import Case
from shinpan.errors import InputError
from shinpan.judgments import SCHEMA
from shinpan.result import FailureKind, Result
from shinpan.run_record import BY_CASE_SCHEMA, RunFacts, RunOrigin, RunRecord
from shinpan.store.database import DAMAGE, Store
from shinpan.suite.rules import Rules, stored_rules

_RUN_DAMAGE = (*DAMAGE, ValidationError, zlib.error, pl.exceptions.PolarsError)


class RunEntry(Struct, frozen=True):
    id: int
    name: str
    created: datetime  # UTC
    result: Result


def save_run(store: Store, record: RunRecord) -> RunRecord:
    """The record, with the number and the time that it is saved under."""
    created = datetime.now(UTC).replace(microsecond=0)
    values = (
        record.name,
        created.isoformat(),
        msgspec.json.encode(record.result),
        record.rules.model_dump_json(),
        msgspec.json.encode(record.facts),
        _parquet(record.judgments),
        _parquet(record.by_case),
        None if record.labels is None else _parquet(record.labels),
        _packed(record.cases),
    )
    with store.transaction():
        store.query("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *values)
        ((number,),) = store.query("SELECT last_insert_rowid()")
    return replace(record, origin=replace(record.origin, number=number, created=created))


def save_failure_kinds(store: Store, saved: RunRecord, kinds: tuple[FailureKind, ...]) -> None:
    result = msgspec.structs.replace(saved.result, failure_kinds=kinds)
    with store.transaction():
        store.query(
            "UPDATE runs SET result = ? WHERE id = ?", msgspec.json.encode(result), saved.origin.number
        )


def load_run(store: Store, run_id: int | None = None, name: str | None = None) -> RunRecord:
    """The run with this id, or else the latest one, of this name if one is given."""
    rows = store.query(
        "SELECT id, created, name, result, rules, facts, judgments, by_case, labels, cases FROM runs"
        " WHERE (?1 IS NULL OR CAST(id AS TEXT) = ?1) AND (?2 IS NULL OR name = ?2) ORDER BY id DESC LIMIT 1",
        None if run_id is None else str(run_id),
        name,
    )
    if not rows:
        which = ("" if run_id is None else f" {run_id}") + ("" if name is None else f" of '{name}'")
        raise InputError(
            f"The store {store.file} holds no run{which}. "
            "`shinpan history` lists its runs, and --store names another store."
        )
    number, created, saved_name, result, rules, facts, judgments, by_case, labels, cases = rows[0]
    with store.explaining_errors(_RUN_DAMAGE):
        return RunRecord(
            name=saved_name,
            result=msgspec.json.decode(result, type=Result),
            rules=Rules.model_validate(stored_rules(msgspec.json.decode(rules))),
            facts=msgspec.json.decode(facts, type=RunFacts),
            judgments=_table(judgments, SCHEMA),
            by_case=_table(by_case, BY_CASE_SCHEMA),
            labels=None if labels is None else _table(labels, SCHEMA),
            cases=tuple(_unpacked(cases)),
            origin=RunOrigin(number=number, created=datetime.fromisoformat(created)),
        )


def last_facts(store: Store, name: str, rules: Rules) -> RunFacts | None:
    """Return the facts of a suite's latest run under these very rules."""
    sql = "SELECT facts FROM runs WHERE name = ? AND rules = ? ORDER BY id DESC LIMIT 1"
    rows = store.query(sql, name, rules.model_dump_json())
    with store.explaining_errors():
        return msgspec.json.decode(rows[0][0], type=RunFacts) if rows else None


def list_runs(store: Store) -> list[RunEntry]:
    """Every saved run, oldest first."""
    rows = store.query("SELECT id, name, created, result FROM runs ORDER BY id")
    with store.explaining_errors():
        return [
            RunEntry(run_id, name, datetime.fromisoformat(created), msgspec.json.decode(result, type=Result))
            for run_id, name, created, result in rows
        ]


def past_cases(store: Store, name: str, ids: Collection[str]) -> dict[str, list[Case]]:
    """By id, each different form that these cases had in a suite's saved runs."""
    found: dict[str, list[Case]] = {}
    for (run_id,) in store.query("SELECT min(id) FROM runs WHERE name = ? GROUP BY cases", name):
        ((packed,),) = store.query("SELECT cases FROM runs WHERE id = ?", run_id)
        with store.explaining_errors(_RUN_DAMAGE):
            cases = _unpacked(packed)
        for case in cases:
            if case.id in ids and case not in found.setdefault(case.id, []):
                found[case.id].append(case)
    return found


def latest_cases(store: Store, name: str) -> list[Case]:
    """Return the cases of the suite's latest run, or none before its first."""
    rows = store.query("SELECT cases FROM runs WHERE name = ? ORDER BY id DESC LIMIT 1", name)
    with store.explaining_errors(_RUN_DAMAGE):
        return _unpacked(rows[0][0]) if rows else []


def labelled_runs(store: Store, name: str) -> Iterator[RunRecord]:
    """Yield the first run that used each of the suite's sets of labels, the oldest first."""
    sql = "SELECT min(id) FROM runs WHERE name = ? AND labels IS NOT NULL GROUP BY labels ORDER BY 1"
    return (load_run(store, run_id) for (run_id,) in store.query(sql, name))


def _packed(cases: Iterable[Case]) -> bytes:
    packer = zlib.compressobj(level=1)
    return b"".join([*(packer.compress(msgspec.json.encode(case) + b"\n") for case in cases), packer.flush()])


def _unpacked(packed: bytes) -> list[Case]:
    """Format 1 kept each output as its bare text, with the systems' own passages beside them."""
    cases = msgspec.json.Decoder().decode_lines(zlib.decompress(packed))
    for case in cases:
        passages = case.pop("contexts", {})
        for system, output in case["outputs"].items():
            if isinstance(output, str):
                case["outputs"][system] = {"text": output, "passages": passages.get(system)}
    return msgspec.convert(cases, list[Case])


def _parquet(table: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    return buffer.getvalue()


def _table(parquet: bytes, schema: pl.Schema) -> pl.DataFrame:
    """The saved table, with empty columns for those that came after its release."""
    table = pl.read_parquet(parquet)
    return table.with_columns(
        pl.lit(None, dtype).alias(name) for name, dtype in schema.items() if name not in table
    )
