"""Emulators of the robots' firmware, without physics, behind an in-process link or a pty."""
