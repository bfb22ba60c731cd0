"""A whole run as one file: JSON Lines, compressed with xz. docs/evidence.md describes the format."""
