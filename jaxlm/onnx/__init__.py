"""Builds and runs ONNX graphs: one builder for each model."""
