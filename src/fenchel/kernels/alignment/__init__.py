"""Monotone paths through a grid, and soft-DTW."""
