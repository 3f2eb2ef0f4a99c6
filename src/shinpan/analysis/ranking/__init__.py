"""With no baseline: which system is the best, and which to use."""
