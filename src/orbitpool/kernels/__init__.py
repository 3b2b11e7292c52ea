"""Tuned loops in numba and Triton. Each is tested against a plain float64 reference."""
