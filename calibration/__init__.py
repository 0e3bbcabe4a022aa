"""Fits of a rig's camera and robots to measurements."""
