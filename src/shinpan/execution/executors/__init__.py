"""Ways to make calls: one by one with retries, through a batch API, or on Ray."""
