"""Estimators that are least squares on other columns: those that effects leave, or that instruments predict."""
