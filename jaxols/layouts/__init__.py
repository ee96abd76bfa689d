"""Ways to supply a pass: dense batches, ragged groups, rolling windows, shared designs, streams."""
