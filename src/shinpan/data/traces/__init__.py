"""Reading production traces as cases: from a file's spans to steps, to an answer, to a row."""
