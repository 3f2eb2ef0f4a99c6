"""Every supported file format, read as a table of text."""
