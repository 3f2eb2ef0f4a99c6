"""Measuring a judge, and saying whether it can be trusted."""
