"""Tuned CPU loops. Each has a plain float64 twin in the tests."""
