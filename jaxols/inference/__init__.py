"""From a solution to statistics: standard errors, covariances, tests, predictions and diagnostics."""
