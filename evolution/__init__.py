"""Experiments, team composition, selection, variation and runs."""
