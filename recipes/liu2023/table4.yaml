extends: _paper.yaml
title: AP50 by class, with and without WIoU v3
aliases: [per-class]
rows:
  ciou:
    loss: ciou
    claimed:
      ap50: 33.3
      class_ap50:
        {pedestrian: 40.5, people: 31.9, bicycle: 10.3, car: 73.8, van: 35.5, truck: 28.3,
         tricycle: 19.9, awning-tricycle: 10.7, bus: 43.0, motor: 39.1}
  wiou-v3:
    loss: wiou-v3
    claimed:
      ap50: 41.0
      class_ap50:
        {pedestrian: 50.1, people: 38.0, bicycle: 17.3, car: 82.3, van: 44.5, truck: 35.4,
         tricycle: 27.5, awning-tricycle: 13.8, bus: 54.2, motor: 47.0}
assumptions:
  - These are the same two runs as in Table 3, as the paper's text implies.
