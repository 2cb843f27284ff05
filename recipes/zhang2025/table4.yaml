extends: _comparisons.yaml
title: Fusion modes
aliases: [fusion]
baseline: bifpn
model: {neck: bifpn}
rows:
  bifpn-concat:
    model: {fusion: concat}
    claimed: {ap50: 98.0, ap: 92.1, gflops: 7.0}
  bifpn-adaptive:
    model: {fusion: adaptive}
    claimed: {ap50: 98.0, ap: 92.0, gflops: 7.4}
  bifpn-weight:
    model: {fusion: weight}
    claimed: {ap50: 98.4, ap: 92.2, gflops: 7.3}
  bifpn:
    model: {fusion: bifpn}
    claimed: {ap50: 98.2, ap: 92.2, gflops: 7.0}
assumptions:
  - >-
    The paper only names the four modes. Their mathematics is that of the public YOLOv8 variants
    which use the same names.
  - The table has no stock row, so differences are taken from the mode that the paper adopts.
inconsistencies:
  - >-
    Concatenation widens five convolutions by 0.2 GFLOPs, yet bifpn-concat is given the cost of
    bifpn. No reading of the network fits that.
