"""Training patch codes, pooling regions and their linear head."""
