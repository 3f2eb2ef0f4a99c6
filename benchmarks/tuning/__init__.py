"""`align` and `explain` with a real model."""
