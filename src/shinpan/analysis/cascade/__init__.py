"""Cheap judges first, and a stronger one where they are in doubt."""
