title: VisDrone2019-DET
credit: the AISKYEYE team, Tianjin University
terms: For academic use. We know of no permission to redistribute it.
layout: visdrone
classes: [pedestrian, people, bicycle, car, van, truck, tricycle, awning-tricycle, bus, motor]
splits:
  train:
    images: 6471
    objects: 343205
    archive:
      name: VisDrone2019-DET-train.zip
      mirrors:
        - url: https://github.com/ultralytics/assets/releases/download/v0.0.0/VisDrone2019-DET-train.zip
          bytes: 1549875511
          sha256: 86a77eba93137bfc16e4993860de9245b0675c0dba0d3ab98fb458699e256f84
        - url: https://drive.google.com/uc?id=1a2oHjcEcwXP8oUF95qiwrqzACb2YlUhn
          bytes: 1549875511
          sha256: 86a77eba93137bfc16e4993860de9245b0675c0dba0d3ab98fb458699e256f84
  val:
    images: 548
    objects: 38759
    archive:
      name: VisDrone2019-DET-val.zip
      mirrors:
        - url: https://github.com/ultralytics/assets/releases/download/v0.0.0/VisDrone2019-DET-val.zip
          bytes: 81638851
          sha256: abeea063037e5d20398837deb11084e652402a34ddf4f207bdf541a6f2a35ef9
        - url: https://drive.google.com/uc?id=1bxK5zgLn0_L8x276eKkuYA_FzwCIjb59
          bytes: 81638851
          sha256: abeea063037e5d20398837deb11084e652402a34ddf4f207bdf541a6f2a35ef9
  test-dev:
    images: 1610
    objects: 75102
    archive:
      name: VisDrone2019-DET-test-dev.zip
      mirrors:
        - url: https://github.com/ultralytics/assets/releases/download/v0.0.0/VisDrone2019-DET-test-dev.zip
          bytes: 311251787
          sha256: b28a94b06dfd9e36ce77ff8155fb82b9d2c030f198a76105933bd56c6ea6a68d
        - url: https://drive.google.com/uc?id=1PFdW_VFSCfZ_sTSZAGjQdifF_Xd5mf0V
          bytes: 311045829
          sha256: 78b0c5078a14ee43d0b803a354e76016d7260d1704cfd1c2dc821858d839e261
  test-challenge:  # no labels; no archive, since we know of no published sha256 to check it against
    images: 1580
