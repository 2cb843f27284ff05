title: Would a plain change do as well as the proposed model?
dataset: visdrone
baseline: baseline
rows:
  baseline: {}
  baseline-960:
    settings: {imgsz: 960}
    smoke: {settings: {imgsz: 160}}
  baseline-p2head:
    model: {p2: head}
  baseline-at-p2-cost:
    match_gflops: baseline-p2head
  baseline-widened:
    settings: {assigner: widened}
  full:
    model: {neck: bifpn, node: c3ghost, attention: se, pooling: sppf-lska}
    loss: inner-mpdiou
assumptions:
  - >-
    This table is ours, and claims nothing. It trains as Zhang and Zuo's recipes do, and shares
    baseline and full with zhang2025/headline.
