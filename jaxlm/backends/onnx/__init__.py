"""onnxruntime's backends: for exports, and for runs on a CPU."""
