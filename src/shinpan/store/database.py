"""The store: one SQLite file that holds replies, outputs, notes, runs and labels."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import msgspec
from msgspec.structs import replace

from shinpan.calls import Reply, Request
from shinpan.errors import StoreError
from shinpan.store.migrations import migrate, pending_migrations

FILE_NAME = "store.sqlite"
_LOCK_SECONDS = 60  # how long to wait for another run's write
DAMAGE = (sqlite3.DatabaseError, msgspec.DecodeError)  # the errors that mean a damaged store

_read_reply = msgspec.msgpack.Decoder(Reply).decode


def store_file(path: Path) -> Path:
    """A store is named by its file or by its folder."""
    return path if path.suffix in (".db", ".sqlite") else path / FILE_NAME


class Store:
    """Every write is committed at once, so a killed run loses nothing, and runs can share a store."""

    def __init__(self, path: str | Path) -> None:
        path = Path(path)
        self.file = store_file(path)
        self._prompt_keys: dict[Request, str] = {}
        with self.explaining_errors():
            if self.file != path and not path.exists():
                _make_ignored_folder(path)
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
        return replace(shared, case_text=case_text, repeat=repeat, reask=reask)

    def exchanges(self) -> Iterator[tuple[Request, Reply]]:
        for (key,) in self.query("SELECT key FROM replies"):
            if (request := self.request(key)) and (reply := self.reply(key)):
                yield request, reply

    def save_reply(self, request: Request, reply: Reply, key: str | None = None) -> None:
        """The first reply to a request stays, since a saved run may rest on it."""
        prompt = self._prompt_key(replace(request, case_text="", repeat=0, reask=0))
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
