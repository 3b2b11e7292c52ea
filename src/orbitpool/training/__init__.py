"""The training loop and its optimisers, and a pipeline for each kind of network."""
