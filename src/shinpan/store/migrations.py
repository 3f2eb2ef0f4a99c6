"""The store's tables. A release may add a migration at the end, and never changes an earlier one."""

import sqlite3
from pathlib import Path

from shinpan.errors import StoreError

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
