"""The compiled simulation of the pair task."""
