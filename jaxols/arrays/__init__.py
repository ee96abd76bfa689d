"""`ols` and its result: the interface for arrays."""
