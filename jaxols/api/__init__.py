"""The functions that users call. Each checks its arguments, reads its input, fits, and returns a result."""
