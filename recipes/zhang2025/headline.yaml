extends: _proposed.yaml
title: The proposed model, step by step
aliases: [headline]
baseline: baseline
rows:
  baseline: {}
  bifpn-c3ghost:
    model: {neck: bifpn, node: c3ghost}
  bifpn-c3ghost-se:
    model: {neck: bifpn, node: c3ghost, attention: se}
  bifpn-c3ghost-se-lska:
    model: &full {neck: bifpn, node: c3ghost, attention: se, pooling: sppf-lska}
  full:
    model: *full
    loss: inner-mpdiou
    claimed:
      gain: {ap50: 17.2, precision: 10.5, recall: 16.2}
  full-p2node:
    model: {<<: *full, p2: node}
    loss: inner-mpdiou
  full-p2head:
    model: {<<: *full, p2: head}
    loss: inner-mpdiou
  full-p2head-narrow:
    model: {<<: *full, p2: head-narrow}
    loss: inner-mpdiou
assumptions:
  - >-
    The paper does not say whether its gains are points or relative, so both are shown. We read
    its "mAP" as AP50.
  - >-
    The paper adds a layer for small objects, and never says that it has a head. In full it is
    the path from P2 into P3; the three p2 rows are the other readings.
  - We do not have the paper's best ratio for Inner-MPDIoU, and use 1.2.
inconsistencies:
  - A gain of 17.2% cannot start from the baseline of 98.2 in Table 2.
