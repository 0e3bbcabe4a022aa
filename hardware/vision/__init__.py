"""Reads cameras and videos, and tracks markers and coloured tokens. Its modules import OpenCV."""
