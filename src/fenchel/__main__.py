"""`python -m fenchel`, the same as the `fenchel` command."""

from fenchel.cli import main

if __name__ == "__main__":
    main()
