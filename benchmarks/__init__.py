"""Speed and memory, beside the alternatives. Run `python -m benchmarks --help`."""
