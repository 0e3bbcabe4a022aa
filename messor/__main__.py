"""Runs the command line for `python -m messor`."""

from messor.cli import main

main()
