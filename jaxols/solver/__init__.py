"""Least squares as a few passes over the rows: Cholesky QR, checked and repeated. See docs/method.md."""
