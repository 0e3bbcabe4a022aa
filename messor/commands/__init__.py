"""Implements the commands. `messor.cli` declares their arguments."""
