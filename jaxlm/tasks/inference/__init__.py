"""Released import paths, whose code is in `jaxlm.tasks.lm`."""
