"""The training loop, and the recipes that feed it."""
