"""JAX's backends: for accelerators, models of the user's own, gradients and `jit`."""
