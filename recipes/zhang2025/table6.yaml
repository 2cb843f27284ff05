extends: _comparisons.yaml
title: Ablation of C3, Ghost and BiFPN
aliases: [table6, ablation]
baseline: baseline
ticks: [C3, Ghost, BiFPN]
rows:
  baseline:
    claimed: {ap50: 98.2, ap: 92.4, gflops: 8.0}
  pan-c3:
    ticked: [C3]
    model: {node: c3}
    claimed: {ap50: 98.1, ap: 92.4, gflops: 7.5}
  pan-ghost:
    ticked: [Ghost]
    model: {node: c2f-ghost}
    claimed: {ap50: 98.5, ap: 98.2, gflops: 7.1}
  bifpn:
    ticked: [BiFPN]
    model: {neck: bifpn}
    claimed: {ap50: 98.2, ap: 92.5, gflops: 7.0}
  pan-c3ghost:
    ticked: [C3, Ghost]
    model: {node: c3ghost}
    claimed: {ap50: 98.1, ap: 92.0, gflops: 7.0}
  bifpn-c3:
    ticked: [C3, BiFPN]
    model: {neck: bifpn, node: c3}
    claimed: {ap50: 98.4, ap: 91.9, gflops: 6.7}
  bifpn-ghost:
    ticked: [Ghost, BiFPN]
    model: {neck: bifpn, node: c2f-ghost}
    claimed: {ap50: 98.3, ap: 92.1, gflops: 6.4}
  bifpn-c3ghost:
    ticked: [C3, Ghost, BiFPN]
    model: {neck: bifpn, node: c3ghost}
    claimed: {ap50: 98.3, ap: 92.4, gflops: 6.4}
assumptions:
  - The table has no baseline row. We add one, with the figures of Table 2.
  - Which row has which ticks is inferred from the GFLOPs, from Table 5 and from the text.
  - Ghost without C3 means C2f with Ghost bottlenecks. C3 and Ghost change the neck only.
inconsistencies:
  - The mAP50-95 of pan-ghost, 98.2 where every other row has about 92, is probably a misprint.
