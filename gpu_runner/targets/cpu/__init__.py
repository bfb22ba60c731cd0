"""The cpu target: C++ with OpenMP, run in a confined process."""
