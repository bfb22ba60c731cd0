"""Stand-ins for a runner and a model, and ways to get a run quickly, for every test of the search app."""
