title: VisDrone2019-DET
credit: AISKYEYE team, Tianjin University
terms: For academic use. No permission to redistribute is given.
layout: visdrone
classes: [pedestrian, people, bicycle, car, van, truck, tricycle, awning-tricycle, bus, motor]
splits:
  train: {images: 6471, objects: 343205}
  val: {images: 548, objects: 38759}
  test-dev: {images: 1610, objects: 75102}
