"""A whole classifier as one ONNX file."""
