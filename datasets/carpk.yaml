title: CARPK
credit: Hsieh, Lin and Hsu (ICCV 2017)
terms: For academic use, under an agreement with its authors.
by_hand: >-
  CARPK's authors ask each user to sign an agreement. Follow the steps at
  https://lafi.github.io/LPN/ to get datasets.zip and its password.
layout: carpk
classes: [car]
val: test  # it has no val split, and its paper validates on test
splits:
  train: {images: 989, objects: 42274}
  test: {images: 459, objects: 47503}
