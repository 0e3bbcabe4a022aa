"""Trials on a rig: running, recording and reading them."""
