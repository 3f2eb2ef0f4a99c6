"""SQLite, with ordered migrations."""
