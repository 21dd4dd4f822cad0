"""The kinds of `eval` that need the trainer or gradients."""
