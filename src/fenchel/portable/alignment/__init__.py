"""Alignments and soft-DTW, one anti-diagonal at a time."""
