"""Telling GitHub of a decision."""
