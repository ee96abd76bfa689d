"""Rolling windows. Each is a suffix of one block of rows plus a prefix of the next, so nothing is ever subtracted."""
