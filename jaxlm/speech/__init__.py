"""N-best lists, CTC search, references and n-gram models: over a predictor, and without JAX."""
