"""Training a small student from a pretrained sentence encoder."""
