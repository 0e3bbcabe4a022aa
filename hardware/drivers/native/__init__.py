"""The driver for boards that run Messor's firmware."""
