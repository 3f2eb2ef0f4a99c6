"""What each table holds, whichever renderer draws it."""
