"""Running the systems under test: a prompt on a model, a Python function, a command or an HTTP endpoint."""
