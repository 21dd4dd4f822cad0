"""From files to batches, in NumPy: source → tokens → cached ids → batch. Nothing here imports JAX."""
