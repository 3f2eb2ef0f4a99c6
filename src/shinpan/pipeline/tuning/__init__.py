"""Improving a judge: writing its rubric, and adding examples from labelled cases."""
