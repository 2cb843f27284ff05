# What the tables with the proposed model have in common.
extends: _paper.yaml
assumptions:
  - SE has the usual two layers with a reduction of 16, and sits on each input of the head.
  - LSKA (k = 11) is the common separable form, on the concatenated maps inside SPPF.
  - Inner-MPDIoU divides by the diagonal of the network's input. The assigner keeps its CIoU.
inconsistencies:
  - >-
    The conclusion puts C3Ghost in the backbone, and the method in the neck. The GFLOPs fit the
    neck only.
