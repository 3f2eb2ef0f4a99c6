"""The store: one SQLite file that holds replies, outputs, notes, runs and labels."""

import io
import sqlite3
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec
import polars as pl
from msgspec import Struct, structs
from pydantic import ValidationError

from shinpan.calls import Outcome, Reply, Request, digest
from shinpan.cases import Case
from shinpan.errors import InputError, StoreError
from shinpan.judgments import CHOSEN_FLAG, SCHEMA, Judgment, Judgments, Seen, Wording, judgments_table
from shinpan.result import FailureKind, Result
from shinpan.run_record import BY_CASE_SCHEMA, RunEntry, RunFacts, RunOrigin, RunRecord, SystemVersion
from shinpan.suite.schema import Rules, stored_rules

FILE_NAME = "store.sqlite"
_LOCK_SECONDS = 60  # how long to wait for another run's write
_DAMAGE = (sqlite3.DatabaseError, msgspec.DecodeError)  # the errors that mean a damaged store
_DAMAGED_ROW = (*_DAMAGE, ValidationError, zlib.error, pl.exceptions.PolarsError)

T = TypeVar("T")

_read_reply = msgspec.msgpack.Decoder(Reply).decode
_read_outcome = msgspec.msgpack.Decoder(Outcome).decode

_RUNS = "runs LEFT JOIN run_details ON run = id"
_ENTRY = "id, name, created, result, run_name"
_APPLICATION_ID = 0x5368_6E70  # "Shnp"; tells a store from any other SQLite file

# A release may add a migration at the end, and never changes an earlier one.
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
    "006_run_details": (
        """CREATE TABLE run_details (
            run INTEGER PRIMARY KEY REFERENCES runs,
            run_name TEXT,
            place TEXT, -- tells apart suites of one name that share the store
            versions BLOB -- JSON: what made each system's outputs
        )""",
    ),
}


def store_file(path: Path) -> Path:
    """Return the file of a store that is named by its file or by its folder."""
    return path if path.suffix in (".db", ".sqlite") else path / FILE_NAME


class Store:
    """Every write is committed at once, so a killed run loses nothing, and runs can share a store."""

    def __init__(self, path: str | Path | None) -> None:
        """With no path, the store is an empty one in memory, for commands that must leave none behind."""
        self.file = Path(":memory:") if path is None else store_file(Path(path))
        self._prompt_keys: dict[Request, str] = {}
        with self._explain_errors():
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
        return self.read_one(_read_reply, "SELECT reply FROM replies WHERE key = ?", key)

    def exchanges(self) -> list[tuple[Request, Reply]]:
        """Return every stored reply, with the request that it answered."""

        def exchange(
            prompt: bytes, text: str, repeat: int, reask: int, reply: bytes
        ) -> tuple[Request, Reply]:
            shared = msgspec.json.decode(prompt, type=Request)
            return structs.replace(shared, case_text=text, repeat=repeat, reask=reask), _read_reply(reply)

        columns = "request, case_text, repeat, reask, reply"
        return self.read(exchange, f"SELECT {columns} FROM replies JOIN prompts ON prompts.key = prompt")

    def save_reply(self, request: Request, reply: Reply, key: str | None = None) -> None:
        """Save a reply, unless the request has one already: a saved run may rest on that."""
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
        return self.read_one(str, "SELECT value FROM notes WHERE name = ?", name)

    def recall_all(self, prefix: str) -> dict[str, str]:
        """Return the notes whose names start with `prefix`, by their whole names."""
        return dict(self.query("SELECT name, value FROM notes WHERE instr(name, ?) = 1", prefix))

    def query(self, sql: str, *values: object) -> Sequence[Any]:
        with self._explain_errors():
            return self._connection.execute(sql, values).fetchall()

    def read(self, decode: Callable[..., T], sql: str, *values: object) -> list[T]:
        """Return each row as `decode` reads its columns. A row that it cannot read means a damaged store."""
        with self._explain_errors(_DAMAGED_ROW):
            return [decode(*row) for row in self._connection.execute(sql, values).fetchall()]

    def read_one(self, decode: Callable[..., T], sql: str, *values: object) -> T | None:
        return next(iter(self.read(decode, sql, *values)), None)

    @contextmanager
    def transaction(self, mode: str = "IMMEDIATE") -> Iterator[None]:
        """Open a transaction. One that is opened inside another is part of that one."""
        if self._connection.in_transaction:
            yield
            return
        with self._explain_errors(), self._connection:
            self._connection.execute(f"BEGIN {mode}")
            yield

    @contextmanager
    def _explain_errors(self, damage: tuple[type[Exception], ...] = _DAMAGE) -> Iterator[None]:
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
            pending = _pending_migrations(self._connection, self.file)
        with self._explain_errors():
            _use_write_ahead_log(self._connection)
        if pending:
            with self.transaction():
                _migrate(self._connection, self.file)

    def _prompt_key(self, shared: Request) -> str:
        key = self._prompt_keys.get(shared)
        if key is None:
            key = shared.key
            self.query("INSERT OR IGNORE INTO prompts VALUES (?, ?)", key, msgspec.json.encode(shared))
            self._prompt_keys[shared] = key
        return key


def _pending_migrations(connection: sqlite3.Connection, file: Path) -> list[str]:
    """Return what the store lacks. This only reads, so a file that it refuses is left untouched."""
    if not connection.execute("SELECT 1 FROM sqlite_master").fetchall():
        return list(MIGRATIONS)
    if connection.execute("PRAGMA application_id").fetchall() != [(_APPLICATION_ID,)]:
        raise StoreError(f"{file} is another program's database. Name a different store with --store.")
    applied = {name for (name,) in connection.execute("SELECT name FROM migrations")}
    if applied - MIGRATIONS.keys():
        raise StoreError(
            f"The store {file} was written by a newer shinpan, and was left as it is. "
            "Upgrade shinpan, or name a different store with --store."
        )
    return [name for name in MIGRATIONS if name not in applied]


def _migrate(connection: sqlite3.Connection, file: Path) -> None:
    """Apply what is pending, inside the caller's transaction."""
    for name in _pending_migrations(connection, file):
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)")
        for statement in MIGRATIONS[name]:
            connection.execute(statement)
        connection.execute("INSERT INTO migrations VALUES (?)", (name,))


def _make_ignored_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".gitignore").write_text("*\n", encoding="utf-8")


def _use_write_ahead_log(connection: sqlite3.Connection) -> None:
    """Switch the log on, so that a commit survives a killed process without waiting for the disk."""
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


def save_output(store: Store, key: str, series: str | None, outcome: Outcome) -> None:
    """Save what a system last answered, in place of any earlier answer. A failure is saved too."""
    store.query(
        "INSERT OR REPLACE INTO outputs VALUES (?, ?, ?)", key, series, msgspec.msgpack.encode(outcome)
    )


def forget_outputs(store: Store, series: str) -> None:
    store.query("DELETE FROM outputs WHERE series = ?", series)


def last_output(store: Store | None, key: str) -> Outcome | None:
    return store.read_one(_read_outcome, "SELECT outcome FROM outputs WHERE key = ?", key) if store else None


def save_run(store: Store, record: RunRecord, place: str | None = None) -> RunRecord:
    """Save a run as JSON and Parquet, which later releases can read. Return it with its number and time."""
    created = datetime.now(UTC).replace(microsecond=0)
    values = (
        record.name,
        created.isoformat(),
        msgspec.json.encode(record.result),
        record.rules.model_dump_json(),
        msgspec.json.encode(record.facts),
        _to_parquet(record.judgments),
        _to_parquet(record.by_case),
        None if record.labels is None else _to_parquet(record.labels),
        _pack_cases(record.cases),
    )
    with store.transaction():
        store.query("INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *values)
        ((number,),) = store.query("SELECT last_insert_rowid()")
        versions = msgspec.json.encode(record.versions)
        store.query(
            "INSERT INTO run_details VALUES (?, ?, ?, ?)", number, record.origin.name, place, versions
        )
    origin = replace(record.origin, number=number, created=created)
    return replace(record, origin=origin, result=_numbered(record.result, number))


def save_run_name(store: Store, number: int, run_name: str | None) -> None:
    sql = "INSERT INTO run_details (run, run_name) VALUES (?1, ?2)"
    store.query(f"{sql} ON CONFLICT (run) DO UPDATE SET run_name = ?2", number, run_name)


def run_names(store: Store, name: str | None, place: str | None = None) -> dict[int, str | None]:
    """Return the names of a suite's runs, or of all, by their numbers. The oldest comes first.

    With a `place`, leave out the runs that are known to be of a suite in another folder.
    """
    is_own = "(?1 IS NULL OR name = ?1) AND coalesce(place = ?2, TRUE)"
    return dict(store.query(f"SELECT id, run_name FROM {_RUNS} WHERE {is_own} ORDER BY id", name, place))


def save_failure_kinds(store: Store, saved: RunRecord, kinds: tuple[FailureKind, ...]) -> None:
    result = structs.replace(saved.result, failure_kinds=kinds)
    store.query("UPDATE runs SET result = ? WHERE id = ?", msgspec.json.encode(result), saved.origin.number)


def load_run(store: Store, run_id: int | None = None, name: str | None = None) -> RunRecord:
    """Return the run with this id, or else the latest one, of this name if one is given."""
    record = store.read_one(
        _read_run,
        "SELECT id, created, name, run_name, versions, result, rules, facts, judgments, by_case, labels,"
        f" cases FROM {_RUNS}"
        " WHERE (?1 IS NULL OR CAST(id AS TEXT) = ?1) AND (?2 IS NULL OR name = ?2) ORDER BY id DESC LIMIT 1",
        None if run_id is None else str(run_id),
        name,
    )
    if record is None:
        which = ("" if run_id is None else f" {run_id}") + ("" if name is None else f" of '{name}'")
        raise InputError(
            f"The store {store.file} holds no run{which}. "
            "`shinpan history` lists its runs, and --store names another store."
        )
    return record


def last_facts(store: Store, name: str, rules: Rules) -> RunFacts | None:
    """Return the facts of a suite's latest run under these very rules."""
    sql = "SELECT facts FROM runs WHERE name = ? AND rules = ? ORDER BY id DESC LIMIT 1"
    return store.read_one(partial(msgspec.json.decode, type=RunFacts), sql, name, rules.model_dump_json())


def list_runs(store: Store) -> list[RunEntry]:
    """Return every saved run, the oldest first."""
    return store.read(_read_entry, f"SELECT {_ENTRY} FROM {_RUNS} ORDER BY id")


def latest_runs(store: Store, name: str, place: str | None = None) -> Iterator[RunEntry]:
    """Yield a suite's runs, the latest first. Each is read only when it is asked for."""
    for number in reversed(run_names(store, name, place)):
        yield from store.read(_read_entry, f"SELECT {_ENTRY} FROM {_RUNS} WHERE id = ?", number)


def past_cases(store: Store, name: str, ids: Collection[str]) -> dict[str, list[Case]]:
    """Return, by id, each different form that these cases had in a suite's saved runs."""
    found: dict[str, list[Case]] = {}
    for (run_id,) in store.query("SELECT min(id) FROM runs WHERE name = ? GROUP BY cases", name):
        for case in store.read_one(_read_cases, "SELECT cases FROM runs WHERE id = ?", run_id) or ():
            if case.id in ids and case not in found.setdefault(case.id, []):
                found[case.id].append(case)
    return found


def load_case(store: Store, number: int, id: str) -> tuple[RunEntry, Case | None, pl.DataFrame]:
    """Return a run's entry, one of its cases and that one's rows of `by_case`, without reading the others."""

    def read(by_case: bytes, packed: bytes, *entry: Any) -> tuple[RunEntry, Case | None, pl.DataFrame]:
        case = next((each for each in _read_cases(packed, id) if each.id == id), None)
        return _read_entry(*entry), case, _read_table(by_case, BY_CASE_SCHEMA).filter(id=id)

    return store.read(read, f"SELECT by_case, cases, {_ENTRY} FROM {_RUNS} WHERE id = ?", number)[0]


def run_stamp(store: Store, number: int) -> str:
    """Return a hash that changes whenever a saved run does, as by `explain` or a new name."""
    return digest(repr(store.query(f"SELECT {_ENTRY} FROM {_RUNS} WHERE id = ?", number)))


def judging_stamp(store: Store, name: str) -> str:
    """Return a hash that changes with anything in the store that a suite's judging reads."""
    parts = (
        store.query("SELECT max(rowid) FROM replies"),  # a reply is never replaced or removed
        store.query("SELECT name, value FROM notes ORDER BY name"),
        store.query("SELECT judgment FROM labels WHERE name = ? ORDER BY rowid", name),
        store.query("SELECT count(*) FROM label_ties WHERE name = ?", name),
    )
    return digest(repr(parts))


def latest_cases(store: Store, name: str) -> list[Case]:
    """Return the cases of the suite's latest run, or none before its first."""
    sql = "SELECT cases FROM runs WHERE name = ? ORDER BY id DESC LIMIT 1"
    return store.read_one(_read_cases, sql, name) or []


def labelled_runs(store: Store, name: str) -> Iterator[RunRecord]:
    """Yield the first run that used each of the suite's sets of labels, the oldest first."""
    sql = "SELECT min(id) FROM runs WHERE name = ? AND labels IS NOT NULL GROUP BY labels ORDER BY 1"
    return (load_run(store, run_id) for (run_id,) in store.query(sql, name))


def _pack_cases(cases: Iterable[Case]) -> bytes:
    packer = zlib.compressobj(level=1)
    return b"".join([*(packer.compress(msgspec.json.encode(case) + b"\n") for case in cases), packer.flush()])


def _to_parquet(table: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    table.write_parquet(buffer)
    return buffer.getvalue()


class Tie(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a label is about, where the label does not say so itself. Confirming it adds a further tie."""

    wording: Wording
    seen: Seen | None = None  # none for a label that has a hash
    scale: tuple[float | None, float | None] = (None, None)
    checklist: str = ""  # a hash of its case's items
    assumed: bool = False  # the outputs were made after the label was written


def save_labels(store: Store, name: str, rows: Sequence[Judgment]) -> None:
    """Save labels. Each replaces only the same rater's answer to the same question on the same texts."""
    with store.transaction():
        for row in rows:
            values = name, _subject(row), msgspec.json.encode(row)
            store.query("INSERT OR REPLACE INTO labels VALUES (?, ?, ?)", *values)


def delete_labels(store: Store, name: str, indexes: Collection[int]) -> None:
    """Delete labels by their places in `load_labels`, which must have run in the same transaction."""
    rows = store.query("SELECT rowid FROM labels WHERE name = ? ORDER BY rowid", name)
    for index in indexes:
        store.query("DELETE FROM labels WHERE rowid = ?", *rows[index])


def replace_labels(store: Store, name: str, rows: Sequence[Judgment]) -> None:
    """Put these in the place of all the suite's labels."""
    with store.transaction():
        store.query("DELETE FROM labels WHERE name = ?", name)
        save_labels(store, name, rows)


def load_labels(store: Store, name: str) -> Judgments:
    """Return a suite's labels in the order of saving, with those that are stale or were answered again."""
    sql = "SELECT judgment FROM labels WHERE name = ? ORDER BY rowid"
    return judgments_table(store.read(partial(msgspec.json.decode, type=Judgment), sql, name))


def save_ties(store: Store, name: str, ties: Iterable[tuple[str, Tie]]) -> None:
    with store.transaction():
        for label, tie in ties:
            store.query(
                "INSERT OR IGNORE INTO label_ties VALUES (?, ?, ?)", name, label, msgspec.json.encode(tie)
            )


def load_ties(store: Store, name: str) -> dict[str, list[Tie]]:
    """Return each label's ties, the oldest first."""
    ties: dict[str, list[Tie]] = {}
    sql = "SELECT label, tie FROM label_ties WHERE name = ? ORDER BY rowid"
    for label, tie in store.read(lambda label, tie: (label, msgspec.json.decode(tie, type=Tie)), sql, name):
        ties.setdefault(label, []).append(tie)
    return ties


def _subject(row: Judgment) -> str:
    systems = sorted(filter(None, (row.system, row.system_a, row.system_b)))
    details = msgspec.json.decode(row.details or "{}")  # as written, since stored subjects hash it
    basis = digest(row.hash, row.sample, [details.get(key) for key in ("ticket", "seen", "asked")])
    chosen = [CHOSEN_FLAG] if row.flags == CHOSEN_FLAG else []  # it never replaces a blind answer
    return msgspec.json.encode((row.judge, row.id, systems, row.criterion, basis, *chosen)).decode()


# The loader. These functions turn a run of any earlier release into today's form.


def _read_entry(number: int, name: str, created: str, result: bytes, run_name: str | None) -> RunEntry:
    return RunEntry(number, name, datetime.fromisoformat(created), _read_result(result, number), run_name)


def _read_run(number: int, created: str, name: str, run_name: str | None, *parts: Any) -> RunRecord:
    versions, result, rules, facts, judgments, by_case, labels, cases = parts
    return RunRecord(
        name=name,
        result=_read_result(result, number),
        rules=Rules.model_validate(stored_rules(msgspec.json.decode(rules))),
        facts=msgspec.json.decode(facts, type=RunFacts),
        judgments=_read_table(judgments, SCHEMA),
        by_case=_read_table(by_case, BY_CASE_SCHEMA),
        labels=None if labels is None else _read_table(labels, SCHEMA),
        cases=tuple(_read_cases(cases)),
        versions=msgspec.json.decode(versions or "{}", type=dict[str, SystemVersion]),
        origin=RunOrigin(number=number, name=run_name, created=datetime.fromisoformat(created)),
    )


def _read_result(saved: bytes, number: int) -> Result:
    """Fill in what format 1 lacks: the causes of failed calls, and the direction of a system's mean."""
    result = msgspec.json.decode(saved, type=Result)
    usage = result.usage
    if usage.failed and not usage.failed_by_cause:
        usage = structs.replace(usage, failed_by_cause={"retried": usage.failed})
    lower = {each.criterion for each in result.comparisons if each.lower_is_better}
    systems = (
        structs.replace(each, lower_is_better=True) if each.criterion in lower else each
        for each in result.systems
    )
    return _numbered(structs.replace(result, usage=usage, systems=tuple(systems)), number)


def _numbered(result: Result, number: int) -> Result:
    """Put a run's number in its changes since the last, which were found before it had one."""
    if (since := result.since_last_run) is None:
        return result
    changes = tuple(structs.replace(each, run=number) for each in since.changes)
    return structs.replace(result, since_last_run=structs.replace(since, changes=changes))


def _read_cases(packed: bytes, holding: str | None = None) -> list[Case]:
    """Unpack a run's cases. Format 1 kept each output as bare text, with its passages beside it."""
    lines = zlib.decompress(packed)
    if holding is not None:
        wanted = b'"id":' + msgspec.json.encode(holding)
        lines = b"\n".join(line for line in lines.split(b"\n") if wanted in line)
    cases = msgspec.json.Decoder().decode_lines(lines)
    for case in cases:
        passages = case.pop("contexts", {})
        for system, output in case["outputs"].items():
            if isinstance(output, str):
                case["outputs"][system] = {"text": output, "passages": passages.get(system)}
    return msgspec.convert(cases, list[Case])


def _read_table(parquet: bytes, schema: pl.Schema) -> pl.DataFrame:
    """Read a saved table, with empty columns for those that came after its release."""
    table = pl.read_parquet(parquet)
    return table.with_columns(
        pl.lit(None, dtype).alias(name) for name, dtype in schema.items() if name not in table
    )
