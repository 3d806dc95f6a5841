"""Products, sums and reductions."""
