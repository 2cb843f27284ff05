extends: _proposed.yaml
title: The proposed model on the Safety Helmet Wearing Dataset
aliases: [shwd]
dataset: shwd
baseline: baseline
rows:
  baseline: {}
  full:
    model: {neck: bifpn, node: c3ghost, attention: se, pooling: sppf-lska}
    loss: inner-mpdiou
assumptions:
  - >-
    We do not have the paper's figures for this dataset, so nothing is claimed. The settings are
    those of its VisDrone runs.
  - >-
    The paper's split of 5944 and 1637 images is unpublished. We train on the dataset's trainval
    (6064) and validate on its test (1517), and so report the last epoch.
