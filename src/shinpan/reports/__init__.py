"""Displays of a result. Nothing here computes a statistic."""
