"""Comparisons, margins and minimums, and the rules that turn them into a decision."""
