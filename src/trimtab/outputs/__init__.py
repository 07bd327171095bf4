"""What a policy is turned into: ONNX files and videos."""
