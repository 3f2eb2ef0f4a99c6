"""One file for each kind of output: the terminal, Markdown, JUnit, HTML and notebooks."""
