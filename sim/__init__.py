"""Robot profiles, foraging tasks, their scoring and the simulator."""
