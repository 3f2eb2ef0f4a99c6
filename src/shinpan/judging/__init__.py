"""From a suite to the judgments table, in rounds of plan, execute and read."""
