"""Judgments reshaped: repeats, orders and judges combined into one value a case."""
