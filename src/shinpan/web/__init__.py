"""The local app, and the sheets in which people label."""
