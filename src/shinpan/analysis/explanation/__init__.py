"""What a result says around its decision: the headline, warnings, advice and breakdowns."""
