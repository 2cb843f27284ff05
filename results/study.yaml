title: Four rows of Zhang and Zuo's Table 6, and Liu's loss
baseline: baseline
rows:
  baseline: {}
  bifpn: {model: {neck: bifpn}}
  pan-c3ghost: {model: {node: c3ghost}}
  bifpn-c3ghost: {model: {neck: bifpn, node: c3ghost}}
  wiou-v3: {loss: wiou-v3}
assumptions:
  - >-
    The data is 520 thermal images of HIT-UAV (Suo et al., Scientific Data 10, 227, 2023; CC BY
    4.0), with the classes Person, Car and Bicycle. They are video frames, so val resembles train.
