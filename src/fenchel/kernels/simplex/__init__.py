"""Primitives on the probability simplex."""
