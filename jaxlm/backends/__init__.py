"""The few array functions of each kind of model, in onnxruntime and in JAX."""
