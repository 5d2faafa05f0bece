"""Ω, one file per family. The loss is written once, in the base class."""
