"""Fits models to measurements, and judges each fit on held-out data."""
