"""Reading cases, judgments, labels and other tools' files; words."""
