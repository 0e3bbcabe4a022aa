"""Implements the public Python API, which `messor` exports. Nothing here prints a result."""
