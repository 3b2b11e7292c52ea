"""Devices, processes, progress and checkpoints: the circumstances of a computation."""
