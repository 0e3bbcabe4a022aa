"""Compiles a controller for the robots of a rig, and stores it on them."""
