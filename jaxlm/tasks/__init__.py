"""One system for each job. Each joins text, a model and a loss, and holds what `jaxlm.load` returns."""
