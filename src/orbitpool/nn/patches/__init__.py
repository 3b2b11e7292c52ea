"""Patch codes, and their pooling under regions and Φ."""
