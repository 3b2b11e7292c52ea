"""The networks that compute features from one copy of an image."""
