"""Result files of other tools, as rows of scores."""
