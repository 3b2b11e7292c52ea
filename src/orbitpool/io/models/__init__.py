"""The model file: its header, checksum and migrations."""
