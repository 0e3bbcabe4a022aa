"""The rig file, and a session with the robots and camera that it describes."""
