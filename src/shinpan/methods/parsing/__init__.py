"""From a judge's reply to the one answer in it."""
