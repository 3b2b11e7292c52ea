"""Label tables: their encodings, columns, files, groups and splits."""
