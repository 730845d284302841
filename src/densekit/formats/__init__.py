"""The model file, ONNX and C. Each is written from the fitted record alone."""
