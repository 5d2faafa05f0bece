"""The entropies on the simplex."""
