"""The stream and sentence language models: training them, and what `jaxlm.load` returns."""
