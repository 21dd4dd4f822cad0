"""The optional C kernels: when to use them (`policy`), their `build`, and their bindings (`fused`,
`word_vectors`).
"""
