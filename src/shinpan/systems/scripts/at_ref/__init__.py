"""On the path of each Python that a system starts at a git ref, so it holds nothing else."""
