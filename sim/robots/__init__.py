"""Robot profiles: their schema, the built-in ones, and their migrations."""
