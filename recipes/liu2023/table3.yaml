extends: _paper.yaml
title: Box losses
aliases: [losses]
rows:
  ciou: {loss: ciou, claimed: {ap50: 40.1, precision: 49.8, recall: 39.3}}
  eiou: {loss: eiou, claimed: {ap50: 40.1, precision: 51.8, recall: 39.1}}
  siou: {loss: siou, claimed: {ap50: 40.2, precision: 51.7, recall: 38.8}}
  wiou-v1: {loss: wiou-v1, claimed: {ap50: 39.6, precision: 50.4, recall: 38.6}}
  wiou-v2: {loss: wiou-v2, claimed: {ap50: 40.6, precision: 51.7, recall: 39.2}}
  wiou-v3: {loss: wiou-v3, claimed: {ap50: 40.7, precision: 51.2, recall: 39.3}}
assumptions:
  - The paper gives no formula for SIoU. We use the published one, with theta 4.
  - EIoU is the plain loss, not Focal-EIoU.
