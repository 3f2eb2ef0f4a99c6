"""Moving requests: the cache, retries, rate and budget; one file per executor."""
