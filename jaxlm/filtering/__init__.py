"""Filtering a corpus: records in, and the same records out. Nothing here imports JAX."""
