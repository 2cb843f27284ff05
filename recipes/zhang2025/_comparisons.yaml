# What Tables 2, 4, 5 and 6 have in common.
extends: _paper.yaml
not_comparable: >-
  The paper names no dataset for this table, and 97 to 99 AP50 cannot be ten-class VisDrone,
  where public YOLOv8n runs score 32.5 to 34.1. Absolute accuracy is not comparable: compare
  GFLOPs, and the direction of each difference from the baseline.
assumptions:
  - The dataset is VisDrone, the paper's main one.
inconsistencies:
  - The paper's GFLOPs run about 0.2 under a recount, even for stock YOLOv8n.
