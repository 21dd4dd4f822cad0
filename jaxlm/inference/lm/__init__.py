"""Using a language model."""
