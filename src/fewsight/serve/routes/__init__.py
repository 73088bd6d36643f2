"""The routes under /api, by subject. ``predicting`` imports no torch, and is all that an ONNX file has."""
