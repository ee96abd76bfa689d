"""Reads and checks the arrays of a call, and chooses their layout."""
