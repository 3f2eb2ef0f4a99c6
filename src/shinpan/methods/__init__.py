"""Judging methods: pure functions from a case to questions, and from a reply to judgments."""
