"""Training: from a preset to a run directory with an ONNX policy."""
