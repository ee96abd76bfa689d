"""A regression for the window that ends at each row, and what is reported of each."""
