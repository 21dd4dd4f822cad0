"""Putting a trained language model to work. `jaxlm.load` returns `model.TrainedLanguageModel`."""
