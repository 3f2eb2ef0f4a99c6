"""One file for each provider, its batch API included, and what they share."""
