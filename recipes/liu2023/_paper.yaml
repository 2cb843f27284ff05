paper: >-
  Liu, Meng, Zhu and Zhou, "Object Detection of UAV Aerial Image based on YOLOv8", Frontiers in
  Computing and Intelligent Systems 5(3), 46-50 (2023)
dataset: visdrone
baseline: ciou
model: {scale: s}
settings: {imgsz: 640, epochs: 300, batch: 4, lr0: 0.01, momentum: 0.937, weight_decay: 0.0005}
assumptions:
  - >-
    The paper names no seed or initial weights. We train from scratch, and take what it leaves
    unsaid, such as the patience of 50 epochs, from ultralytics 8.0.196.
  - Its "learning rate attenuation" of 0.0005 is read as weight decay.
  - It names no split or scorer. Its level is that of val, which we score as ultralytics 8.0 does.
  - Only the box term of the loss changes. The assigner keeps its CIoU.
  - >-
    It gives no constants for WIoU. We use those of that loss's authors in 2023: alpha 1.9,
    delta 3, gamma 0.5, and a running mean with momentum 9.9e-5 (more in a short run).
