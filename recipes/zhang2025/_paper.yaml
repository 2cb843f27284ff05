paper: >-
  Zhang and Zuo, "Small target detection in UAV view based on improved YOLOv8 algorithm",
  Scientific Reports 15, 421 (2025)
dataset: visdrone
model: {scale: n}
settings: {imgsz: 640, epochs: 300, patience: 50}
assumptions:
  - >-
    We do not have the paper's Table 1, and its text names no optimizer, batch size, seed or
    initial weights. We train from scratch as ultralytics 8.0.196 does with SGD, at batch 16.
  - The paper names no split or scorer. We use val, and the scorer of ultralytics 8.0.
  - >-
    We do not have the paper's drawings. The BiFPN neck (one pass, 64 channels, with P2 fed into
    P3) and the place of each block are inferred from its GFLOPs, which supports them but proves
    nothing.
