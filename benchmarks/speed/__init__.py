"""Speed, memory and faults, beside other judge tools. Run `python -m benchmarks.speed --help`."""
