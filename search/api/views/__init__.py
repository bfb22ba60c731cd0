"""The routes, by subject. Each is a thin caller of the engine, review, export or evidence."""
