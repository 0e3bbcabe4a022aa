"""Drives the robots of a rig to collect measurements."""
