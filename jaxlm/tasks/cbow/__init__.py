"""CBOW word vectors: training them, and what `jaxlm.load` returns for them."""
