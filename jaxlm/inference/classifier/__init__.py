"""Using a classifier."""
