"""What `fenchel fit` learns from a table, and the file that holds it."""
