"""From the judgments table to a decision. Nothing here calls a model."""
