"""Training the stream and sentence language models."""
