"""A fitted record as an ONNX graph or as C source."""
