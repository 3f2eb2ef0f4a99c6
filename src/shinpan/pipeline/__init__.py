"""From a suite to a finished run: resolving it into a plan, and the rounds of judging."""
