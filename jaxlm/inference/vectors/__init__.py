"""Using word vectors."""
