"""Run with `make bench`. Each module in `suites` has a function `rows`."""
