"""Renders HTML pages, figures and videos."""
