"""`jaxlm check`: trying this machine's devices, with no data and no network."""
