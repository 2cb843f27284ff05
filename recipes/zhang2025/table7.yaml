extends: _proposed.yaml
title: The ratio of Inner-MPDIoU
aliases: [table7, ratio]
baseline: ratio-1.0
model: {neck: bifpn, node: c3ghost, attention: se, pooling: sppf-lska}
loss: inner-mpdiou
rows:
  ratio-0.7: {loss: {ratio: 0.7}}
  ratio-0.8: {loss: {ratio: 0.8}}
  ratio-1.0: {loss: {ratio: 1.0}}
  ratio-1.1: {loss: {ratio: 1.1}}
  ratio-1.2: {loss: {ratio: 1.2}}
  ratio-1.3: {loss: {ratio: 1.3}}
  ratio-1.5: {loss: {ratio: 1.5}}
orderings:
  - says: Ratios above 1 usually beat those below.
    better: [ratio-1.1, ratio-1.2, ratio-1.3, ratio-1.5]
    worse: [ratio-0.7, ratio-0.8]
    on_average: true
assumptions:
  - >-
    We do not have the table's figures, so none is claimed here. The ratios are our choice within
    the paper's range of 0.5 to 1.5, and the network is the proposed one, on VisDrone.
