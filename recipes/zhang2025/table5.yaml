extends: _comparisons.yaml
title: Neck modules
aliases: [table5, modules]
baseline: bifpn
model: {neck: bifpn}
rows:
  bifpn:
    claimed: {ap50: 98.2, ap: 92.2, gflops: 7.0}
  bifpn-dbb:
    model: {node: c2f-dbb}
    claimed: {ap50: 98.2, ap: 92.0, gflops: 7.8}
  bifpn-c3:
    model: {node: c3}
    claimed: {ap50: 98.4, ap: 91.9, gflops: 6.7}
  bifpn-vovgscsp:
    model: {node: vovgscsp}
    claimed: {ap50: 98.3, ap: 91.9, gflops: 6.5}
  bifpn-c3ghost:
    model: {node: c3ghost}
    claimed: {ap50: 98.3, ap: 92.4, gflops: 6.4}
assumptions:
  - C2f_DBB replaces both 3×3 convolutions of each unit. Its GFLOPs are counted before collapse.
  - The units of C3 stay residual in the neck, and VoVGSCSP keeps ordinary downsampling.
