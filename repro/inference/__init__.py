"""From weights to boxes: letterbox, NMS, slicing, reparameterization, latency and ONNX."""
