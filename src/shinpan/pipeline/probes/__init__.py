"""Altered outputs that test a judge for bias and blindness."""
