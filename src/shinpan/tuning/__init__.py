"""Improving a judge or a system from what a run found."""
