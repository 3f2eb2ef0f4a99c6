"""Improving a judge, and learning from it: rubrics, alignment with people, and kinds of failure."""
