title: Is a P2 head, the proposed model or YOLO11n worth more than a larger input?
dataset: hit-uav
protocol: ultralytics-8.4
settings: {imgsz: 256, epochs: 20, batch: 8, nominal_batch: 8, close_mosaic: 0, assigner: widened}
baseline: baseline
rows:
  baseline: {}
  p2-head:
    model: {p2: head}
  proposed:
    model: {neck: bifpn, node: c3ghost, attention: se, pooling: sppf-lska}
    loss: inner-mpdiou
  yolo11n:
    model: {config: yolo11n.yaml}
  baseline-at-p2-cost:
    match_gflops: p2-head
assumptions:
  - >-
    The data is 520 thermal images of HIT-UAV (Suo et al., Scientific Data 10, 227, 2023; CC BY
    4.0), with the classes Person, Car and Bicycle. They are video frames, so val resembles train.
  - >-
    The input and the schedule are cut down to what two CPU cores train in an hour or two, so every
    row is far from converged. The baseline is YOLOv8n, and the proposed model is Zhang and Zuo's.
