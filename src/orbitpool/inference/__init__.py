"""Long jobs that write the predictions for many files."""
