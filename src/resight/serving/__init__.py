"""A model outside Python: as an ONNX file, and behind a server."""
