"""The store: one SQLite file that holds replies, outputs, notes, runs and labels."""

import io
import sqlite3
import time
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

import msgspec
import polars as pl
from msgspec import Struct, structs
from pydantic import ValidationError

from shinpan.calls import Outcome, Reply, Request, digest
from shinpan.cases import Case
from shinpan.errors import InputError, StoreError
from shinpan.judgments import SCHEMA, Judgment, Judgments, Seen, Wording, judgments_table
from shinpan.result import FailureKind, Result
from shinpan.run_record import BY_CASE_SCHEMA, RunFacts, RunOrigin, RunRecord
from shinpan.suite.schema import Rules, stored_rules

# The store's tables. A release may add a migration at the end, and never changes an earlier one.

APPLICATION_ID = 0x5368_6E70  # "Shnp"; tells a store from any other SQLite file

MIGRATIONS: dict[str, tuple[str, ...]] = {
    "001_replies": (
        # What requests share (the model, instructions and schema) is kept once, as JSON.
        "CREATE TABLE prompts (key TEXT PRIMARY KEY, request BLOB NOT NULL)",
        """CREATE TABLE replies (
            key TEXT NOT NULL UNIQUE,
            reply BLOB NOT NULL, -- MessagePack
            prompt TEXT NOT NULL REFERENCES prompts,
            repeat INTEGER NOT NULL,
            reask INTEGER NOT NULL,
            case_text TEXT NOT NULL
        )""",
        "CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL)",
    ),
    "002_runs": (
        """CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT,
            name TEXT NOT NULL,
            created TEXT NOT NULL, -- ISO 8601, UTC
            result BLOB NOT NULL, -- JSON, as are rules and facts
            rules TEXT NOT NULL,
            facts BLOB NOT NULL,
            judgments BLOB NOT NULL, -- Parquet, as are by_case and labels
            by_case BLOB NOT NULL,
            labels BLOB,
            cases BLOB NOT NULL -- JSON Lines, compressed with zlib
        )""",
    ),
    "003_labels": (
        """CREATE TABLE labels (
            name TEXT NOT NULL,
            subject TEXT NOT NULL, -- JSON: the rater, case, systems and criterion
            judgment BLOB NOT NULL, -- JSON
            UNIQUE (name, subject)
        )""",
    ),
    "004_outputs": (
        """CREATE TABLE outputs (
            key TEXT NOT NULL UNIQUE, -- of the request
            series TEXT, -- what all the requests to one system share
            outcome BLOB NOT NULL -- MessagePack: the reply or the failure that came last
        )""",
    ),
    "005_label_ties": (
        """CREATE TABLE label_ties (
            name TEXT NOT NULL,
            label TEXT NOT NULL, -- a hash that names the label
            tie BLOB NOT NULL, -- JSON: the outputs and the wording that it is about
            UNIQUE (name, label, tie)
        )""",
    ),
}


def pending_migrations(connection: sqlite3.Connection, file: Path) -> list[str]:
    """What the store lacks. This only reads, so a file that it refuses is left untouched."""
    if not connection.execute("SELECT 1 FROM sqlite_master").fetchall():
        return list(MIGRATIONS)
    if connection.execute("PRAGMA application_id").fetchall() != [(APPLICATION_ID,)]:
        raise StoreError(f"{file} is another program's database. Name a different store with --store.")
    applied = {name for (name,) in connection.execute("SELECT name FROM migrations")}
    if applied - MIGRATIONS.keys():
        raise StoreError(
            f"The store {file} was written by a newer shinpan, and was left as it is. "
            "Upgrade shinpan, or name a different store with --store."
        )
    return [name for name in MIGRATIONS if name not in applied]


def migrate(connection: sqlite3.Connection, file: Path) -> None:
    """Apply what is pending, inside the caller's transaction."""
    for name in pending_migrations(connection, file):
        connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        connection.execute("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)")
        for statement in MIGRATIONS[name]:
            connection.execute(statement)
        connection.execute("INSERT INTO migrations VALUES (?)", (name,))


FILE_NAME = "store.sqlite"
_LOCK_SECONDS = 60  # how long to wait for another run's write
DAMAGE = (sqlite3.DatabaseError, msgspec.DecodeError)  # the errors that mean a damaged store

_read_reply = msgspec.msgpack.Decoder(Reply).decode


def store_file(path: Path) -> Path:
    """A store is named by its file or by its folder."""
    return path if path.suffix in (".db", ".sqlite") else path / FILE_NAME


class Store:
    """Every write is committed at once, so a killed run loses nothing, and runs can share a store."""

    def __init__(self, path: str | Path | None) -> None:
        """With no path, the store is an empty one in memory, for commands that must leave none behind."""
        self.file = Path(":memory:") if path is None else store_file(Path(path))
        self._prompt_keys: dict[Request, str] = {}
        with self.explaining_errors():
            if path is not None and self.file != Path(path) and not Path(path).exists():
                _make_ignored_folder(Path(path))
            self.file.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(
                self.file, timeout=_LOCK_SECONDS, isolation_level=None, check_same_thread=False
            )
        try:
            self._prepare()
        except StoreError:
            self._connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def reply(self, key: str) -> Reply | None:
        with self.explaining_errors():
            rows = self._connection.execute("SELECT reply FROM replies WHERE key = ?", (key,)).fetchall()
            return _read_reply(rows[0][0]) if rows else None

    def request(self, key: str) -> Request | None:
        """The request that a stored reply answered."""
        rows = self.query(
            "SELECT request, case_text, repeat, reask FROM replies"
            " JOIN prompts ON prompts.key = replies.prompt WHERE replies.key = ?",
            key,
        )
        if not rows:
            return None
        prompt, case_text, repeat, reask = rows[0]
        with self.explaining_errors():
            shared = msgspec.json.decode(prompt, type=Request)
        return structs.replace(shared, case_text=case_text, repeat=repeat, reask=reask)

    def exchanges(self) -> Iterator[tuple[Request, Reply]]:
        for (key,) in self.query("SELECT key FROM replies"):
            if (request := self.request(key)) and (reply := self.reply(key)):
                yield request, reply

    def save_reply(self, request: Request, reply: Reply, key: str | None = None) -> None:
        """The first reply to a request stays, since a saved run may rest on it."""
        prompt = self._prompt_key(structs.replace(request, case_text="", repeat=0, reask=0))
        packed = msgspec.msgpack.encode(reply)
        values = key or request.key, packed, prompt, request.repeat, request.reask, request.case_text
        self.query("INSERT OR IGNORE INTO replies VALUES (?, ?, ?, ?, ?, ?)", *values)

    def remember(self, name: str, value: str | None) -> None:
        """Keep a small note, or with None forget it."""
        if value is None:
            self.query("DELETE FROM notes WHERE name = ?", name)
        else:
            self.query("INSERT OR REPLACE INTO notes VALUES (?, ?)", name, value)

    def recall(self, name: str) -> str | None:
        rows = self.query("SELECT value FROM notes WHERE name = ?", name)
        return rows[0][0] if rows else None

    def recall_all(self, prefix: str) -> dict[str, str]:
        """The notes whose names start with `prefix`, by their whole names."""
        return dict(self.query("SELECT name, value FROM notes WHERE instr(name, ?) = 1", prefix))

    def query(self, sql: str, *values: object) -> Sequence[Any]:
        with self.explaining_errors():
            return self._connection.execute(sql, values).fetchall()

    @contextmanager
    def transaction(self, mode: str = "IMMEDIATE") -> Iterator[None]:
        """One that is opened inside another is part of that one."""
        if self._connection.in_transaction:
            yield
            return
        with self.explaining_errors(), self._connection:
            self._connection.execute(f"BEGIN {mode}")
            yield

    @contextmanager
    def explaining_errors(self, damage: tuple[type[Exception], ...] = DAMAGE) -> Iterator[None]:
        try:
            yield
        except (sqlite3.OperationalError, sqlite3.DataError, OSError) as error:
            raise StoreError(
                f"The store {self.file} cannot be used: {error}. What it already holds is safe. "
                "Check that the disk has room and the folder is writable, or name another with --store."
            ) from error
        except damage as error:
            raise StoreError(
                f"The store {self.file} is damaged: {error}. It was left as it is. Restore it from a copy, "
                "salvage it with the sqlite3 command `.recover`, or move it away to start afresh."
            ) from error

    def _prepare(self) -> None:
        with self.transaction("DEFERRED"):
            pending = pending_migrations(self._connection, self.file)
        with self.explaining_errors():
            _use_write_ahead_log(self._connection)
        if pending:
            with self.transaction():
                migrate(self._connection, self.file)

    def _prompt_key(self, shared: Request) -> str:
        key = self._prompt_keys.get(shared)
        if key is None:
            key = shared.key
            self.query("INSERT OR IGNORE INTO prompts VALUES (?, ?)", key, msgspec.json.encode(shared))
            self._prompt_keys[shared] = key
        return key


def _make_ignored_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".gitignore").write_text("*\n", encoding="utf-8")


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """With the log, a commit survives a killed process without waiting for the disk."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
            break
        except sqlite3.OperationalError as error:
            # SQLite does not wait for the lock when two runs switch a new store at the same moment.
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
    connection.execute("PRAGMA synchronous = NORMAL")


# What systems last answered. Unlike a judge's reply, a later answer takes the place of an earlier one.

_read_outcome = msgspec.msgpack.Decoder(Outcome).decode


def save_output(store: Store, key: str, series: str | None, outcome: Outcome) -> None:
    """A failure is saved too, so that no older output hides it."""
    store.query(
        "INSERT OR REPLACE INTO outputs VALUES (?, ?, ?)", key, series, msgspec.msgpack.encode(outcome)
    )


def forget_outputs(store: Store, series: str) -> None:
    store.query("DELETE FROM outputs WHERE series = ?", series)


def last_output(store: Store | None, key: str) -> Outcome | None:
    if store is None:
        return None
    rows = store.query("SELECT outcome FROM outputs WHERE key = ?", key)
    with store.explaining_errors():
        return _read_outcome(rows[0][0]) if rows else None


# Finished runs, kept as JSON and Parquet so that later releases can read them.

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


# Human labels, kept under the name of the suite that they belong to.


class Tie(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a label is about, where the label does not say so itself. Confirming it adds a further tie."""

    wording: Wording
    seen: Seen | None = None  # none for a label that has a hash
    scale: tuple[float | None, float | None] = (None, None)
    assumed: bool = False  # the outputs were made after the label was written


def save_labels(store: Store, name: str, rows: Sequence[Judgment]) -> None:
    """Each row replaces only the same rater's answer to the same question about the same texts."""
    with store.transaction():
        for row in rows:
            values = name, _subject(row), msgspec.json.encode(row)
            store.query("INSERT OR REPLACE INTO labels VALUES (?, ?, ?)", *values)


def delete_labels(store: Store, name: str, indexes: Collection[int]) -> None:
    """By their places in `load_labels`, which must have been read in the same transaction."""
    rows = store.query("SELECT rowid FROM labels WHERE name = ? ORDER BY rowid", name)
    for index in indexes:
        store.query("DELETE FROM labels WHERE rowid = ?", *rows[index])


def replace_labels(store: Store, name: str, rows: Sequence[Judgment]) -> None:
    """Put these in the place of all the suite's labels."""
    with store.transaction():
        store.query("DELETE FROM labels WHERE name = ?", name)
        save_labels(store, name, rows)


def load_labels(store: Store, name: str) -> Judgments:
    """A suite's labels in the order they were saved, with those that are stale or were answered again."""
    rows = store.query("SELECT judgment FROM labels WHERE name = ? ORDER BY rowid", name)
    with store.explaining_errors():
        return judgments_table([msgspec.json.decode(row, type=Judgment) for (row,) in rows])


def save_ties(store: Store, name: str, ties: Iterable[tuple[str, Tie]]) -> None:
    with store.transaction():
        for label, tie in ties:
            store.query(
                "INSERT OR IGNORE INTO label_ties VALUES (?, ?, ?)", name, label, msgspec.json.encode(tie)
            )


def load_ties(store: Store, name: str) -> dict[str, list[Tie]]:
    """Return each label's ties, the oldest first."""
    ties: dict[str, list[Tie]] = {}
    with store.explaining_errors():
        for label, tie in store.query(
            "SELECT label, tie FROM label_ties WHERE name = ? ORDER BY rowid", name
        ):
            ties.setdefault(label, []).append(msgspec.json.decode(tie, type=Tie))
    return ties


def _subject(row: Judgment) -> str:
    systems = sorted(filter(None, (row.system, row.system_a, row.system_b)))
    details = msgspec.json.decode(row.details or "{}")  # as written, since stored subjects hash it
    basis = digest(row.hash, row.sample, [details.get(key) for key in ("ticket", "seen", "asked")])
    return msgspec.json.encode((row.judge, row.id, systems, row.criterion, basis)).decode()
