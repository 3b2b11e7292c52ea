"""How a computation is run: devices, processes, progress and checkpoints."""
