"""Numbers that JAX's layers and the ONNX graphs must agree on. This file imports no JAX."""

RMS_FLOOR = 1e-5  # Added to a mean square before dividing by its root.
VARIANCE_FLOOR = 1e-5  # Likewise for batch-norm's variance.
# The share of the encoder's correction in a student's vector for a sentence. It keeps the first
# such vectors near the mean of the token vectors, which is a good start.
CORRECTION = 0.1
