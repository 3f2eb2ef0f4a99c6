"""Which human labels still hold, and for which systems."""
