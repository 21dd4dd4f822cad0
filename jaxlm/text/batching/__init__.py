"""From splits to padded batches, any of which can be read without those before it."""
