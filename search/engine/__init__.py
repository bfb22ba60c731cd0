"""What a run does next, and all that people and agents can do to it."""
