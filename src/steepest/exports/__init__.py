"""Export of fitted models as Python, SQL and ONNX, through one expression graph."""
