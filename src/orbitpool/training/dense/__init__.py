"""Training networks that give an answer for every pixel."""
