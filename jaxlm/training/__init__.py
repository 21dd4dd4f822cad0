"""One trainer for every task. It knows no model: all it sees is in `jaxlm.training.task`."""
