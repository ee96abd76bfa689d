"""Scans and permutation tests: many regressions that differ in one column, as one matrix product.

With the responses made orthogonal to the shared columns, each t is a function of one correlation. `screening` bounds
those in few bits, `pairs` answers the survivors in float64, and the solver fits those that one product cannot settle.
"""
