"""Objects as outlines: reading those that people drew in other programs, and writing predicted ones."""
