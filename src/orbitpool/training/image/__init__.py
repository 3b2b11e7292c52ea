"""Training networks that give one answer for a whole image."""
