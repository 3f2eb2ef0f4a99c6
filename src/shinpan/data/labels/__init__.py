"""Reading human labels, and telling which are stale."""
