"""Pure array functions. They take arrays and keys, and work under `jit`, `grad` and `vmap`."""
