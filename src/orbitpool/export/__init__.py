"""Exporting models for use in other programs."""
