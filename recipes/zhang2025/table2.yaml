extends: _comparisons.yaml
title: Combined models
aliases: [table2, combinations]
baseline: baseline
rows:
  baseline:
    claimed: {ap50: 98.2, ap: 92.4, gflops: 8.0}
  attention:
    model: {attention: se}
    claimed: {ap50: 98.2, ap: 92.1, gflops: 8.0}
  slimneck:
    model: {node: vovgscsp, downsample: gsconv}
    claimed: {ap50: 97.9, ap: 92.4, gflops: 7.2}
  efficientvit:
    model: {backbone: efficientvit}
    claimed: {ap50: 97.2, ap: 89.6, gflops: 9.3}
  bifpn-c3ghost:
    model: {neck: bifpn, node: c3ghost}
    claimed: {ap50: 98.7, ap: 92.5, gflops: 6.4}
assumptions:
  - The kind and place of the attention are not given. We put SE on each input of the head.
  - Slim-neck is VoVGSCSP nodes with GSConv downsampling, and SiLU in every GSConv.
  - EfficientViT is the M0 network with cascaded group attention, its stem at stride 8.
