"""`python -m repro` is the `repro` command."""

from repro.cli.app import main

main()
