extends: _proposed.yaml
title: The proposed model on CARPK
aliases: [carpk]
dataset: carpk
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
    CARPK has no val split, so we validate on its test split, and report the last epoch.
