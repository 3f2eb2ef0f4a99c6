"""From a suite to its judgments: the plan, the session and the rounds."""
