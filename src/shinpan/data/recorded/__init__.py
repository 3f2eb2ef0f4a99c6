"""The steps from a file of recorded judgments or labels to the judgments table."""
