"""The cuda target: NVRTC compiles, and PyCUDA launches on torch's tensors."""
