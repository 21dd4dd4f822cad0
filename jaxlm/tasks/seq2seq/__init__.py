"""The attention translator."""
