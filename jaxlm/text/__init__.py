"""From files to batches, in NumPy: readers → tokenizers → corpus → datasets → batching.

Nothing here imports JAX.
"""
