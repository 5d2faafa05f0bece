"""SparseMAP: one active-set solver, and what adapts each structure to it."""
