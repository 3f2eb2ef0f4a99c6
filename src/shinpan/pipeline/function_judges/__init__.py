"""Telling apart Python functions that judge under one name."""
