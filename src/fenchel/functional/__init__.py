"""Drop-in functions for those of the deep learning frameworks."""
