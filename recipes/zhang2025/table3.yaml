extends: _proposed.yaml
title: Against four other detectors
aliases: [detectors]
baseline: full
varies:
  [init, optimizer, schedule, lr0, momentum, weight_decay, warmup_epochs, warmup_momentum,
   warmup_bias_lr, epochs, patience, nominal_batch, mosaic]
rows:
  faster-rcnn:
    model: {detector: faster-rcnn, backbone: resnet50}
    settings: &two-stage
      {init: imagenet, optimizer: sgd, schedule: steps, lr0: 0.02, momentum: 0.9,
       weight_decay: 0.0001, warmup_epochs: 1, warmup_momentum: 0.9, warmup_bias_lr: 0, epochs: 24,
       patience: 0, nominal_batch: 16, mosaic: false}
    smoke: &small
      model: {backbone: resnet18, slim: true}
      settings: {init: null, optimizer: adam, lr0: 0.002, epochs: 12}
  cascade-rcnn:
    model: {detector: cascade-rcnn, backbone: resnet50}
    settings: *two-stage
    smoke: *small
  retinanet:
    model: {detector: retinanet, backbone: resnet50}
    settings: {<<: *two-stage, lr0: 0.01}
    smoke: *small
  centernet:
    model: {detector: centernet, backbone: resnet50}
    settings: {<<: *two-stage, optimizer: adam, lr0: 0.000125, weight_decay: 0, epochs: 140}
    smoke: *small
  full:
    model: {neck: bifpn, node: c3ghost, attention: se, pooling: sppf-lska}
    loss: inner-mpdiou
orderings:
  - says: The proposed model beats the other four.
    better: [full]
    worse: [faster-rcnn, cascade-rcnn, retinanet, centernet]
assumptions:
  - >-
    We do not have the table's figures, so only its order is claimed here. The paper's text gives
    no backbone or settings for the other four; all that follows is our choice.
  - >-
    They start from a ResNet-50 trained on ImageNet (timm/resnet50.a1_in1k), all of whose layers
    and norms go on learning. The proposed model starts from scratch.
  - >-
    All rows see 640 pixels at batch 16, with the same zoom, shift, colour and flip, and are scored
    by the EMA of their weights. Only the proposed model has mosaic, as is the custom of each.
  - >-
    The R-CNNs use SGD at 0.02 and RetinaNet at 0.01, for 24 epochs. CenterNet uses Adam at
    0.000125 for 140. Each lr falls tenfold after 8/12 of the epochs, and again after 11/12.
  - >-
    Anchors start at 12 pixels in place of 32, to suit small objects. Every detector keeps 1,000
    detections an image, before the scorer's own cap.
