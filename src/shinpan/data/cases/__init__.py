"""From tables of text to a suite's cases."""
