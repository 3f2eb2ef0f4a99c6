"""What code can tell of an output with no model: checks and reference metrics."""
