"""The verbs, as Python functions. The command line is a thin layer over these."""
