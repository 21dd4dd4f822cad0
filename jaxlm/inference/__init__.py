"""One class for each kind of model, with each verb written once over a backend. It has no JAX."""
