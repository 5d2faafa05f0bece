"""The `fenchel` command. Its flags and files are the interface; the modules here are private."""

from fenchel.cli.app import main

__all__ = ["main"]
