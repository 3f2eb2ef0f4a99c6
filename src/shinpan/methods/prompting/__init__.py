"""From a case to the requests that ask a judge about it."""
