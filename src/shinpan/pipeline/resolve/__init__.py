"""Loading a suite, checking it against its cases, and resolving it into a plan. Nothing is called here."""
