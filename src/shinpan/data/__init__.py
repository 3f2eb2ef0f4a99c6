"""Reading cases, recorded judgments, human labels and other tools' files."""
