"""Fixed effects, taken out of the columns before the fit.

A *cell* is one level of one factor in one fit, so the fits are independent blocks of one problem. The factor with most
cells is eliminated exactly, by its means. That leaves a `system` with an unknown for each cell of the other factors.
"""
