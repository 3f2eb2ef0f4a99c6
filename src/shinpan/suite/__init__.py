"""What a user may write in a suite file, and the bundled templates."""
