"""Populations whose individuals are scored in pairs, as in Bernard et al."""
