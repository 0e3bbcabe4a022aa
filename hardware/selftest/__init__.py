"""The checks of `messor rig check`."""
