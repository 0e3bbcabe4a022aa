"""The control loop that runs a team of robots at a fixed rate."""
