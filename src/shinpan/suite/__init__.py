"""The suite file: its model, its loader and the bundled templates."""
