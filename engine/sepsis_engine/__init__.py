"""Clinical variables, the hourly grid, ONNX scoring, uncertainty and lab ranking."""
