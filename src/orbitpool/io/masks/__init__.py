"""Pairing, understanding and writing masks."""
