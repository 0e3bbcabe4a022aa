"""The C sources of the firmware, and the code that builds and installs it."""
