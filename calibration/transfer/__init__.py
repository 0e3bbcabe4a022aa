"""Compares recorded trials with their simulations."""
