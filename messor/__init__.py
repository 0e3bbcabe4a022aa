"""Evolve neural controllers for robot teams. docs/python.md describes the names that this package exports."""

import lazy_loader

# __init__.pyi lists the exports. Each is imported on first use, since every command imports this package.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
