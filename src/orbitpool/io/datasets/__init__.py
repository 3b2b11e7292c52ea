"""Finding images and their labels in folders, tables and arrays."""
