"""Questions to a fitted model: its scores, its invariance, and the reasons for its answers."""
