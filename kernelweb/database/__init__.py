"""Migrating, backing up and restoring the database. Django finds its PostgreSQL backend in `base`."""
