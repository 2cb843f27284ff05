title: Safety Helmet Wearing Dataset
credit: njvisionpower (https://github.com/njvisionpower/Safety-Helmet-Wearing-Dataset)
terms: Its repository is under the MIT licence. The rights to the photographs are separate.
layout: voc
classes: [hat, person]
rename: {dog: hat}
# Zhang and Zuo's split of 5944 and 1637 images is unpublished. This is the nearest published one.
train: trainval
val: test
splits:
  trainval:
    images: 6064
    archive: &archive
      name: VOC2028.zip
      mirrors:
        - url: https://drive.google.com/uc?id=1qWm7rrwvjAWs1slymbrLaCf7Q-wnGLEX
          bytes: 1117970537
          sha256: 2f6c5c347b778271bc8b27c2d61b731fc5fb8cdb4f45fce583dd2f82e6a46401
  train: {images: 5457, archive: *archive}
  val: {images: 607, archive: *archive}
  test: {images: 1517, archive: *archive}
