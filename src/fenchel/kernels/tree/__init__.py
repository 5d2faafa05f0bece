"""Dependency trees: the best one, and the Gibbs distribution over them."""
