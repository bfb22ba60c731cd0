"""Judges kernels: compiles them, checks them against float64 and times them against PyTorch."""
