"""The loop that alternates between evolution, filmed trials and refitting the profile."""
