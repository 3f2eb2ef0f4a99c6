"""Labelling by people."""
