"""Processes of their own for everything that may crash, hang or pry."""
