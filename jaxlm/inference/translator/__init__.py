"""Using a translator."""
