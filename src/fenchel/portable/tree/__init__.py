"""The Gibbs distribution over dependency trees, one word at a time."""
