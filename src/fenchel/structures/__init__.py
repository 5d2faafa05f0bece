"""Output sets: their shapes, their validation, and which primitives each offers."""
