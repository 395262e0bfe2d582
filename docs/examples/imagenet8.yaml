name: imagenet8
source:
  kind: imagenet8
  path: imagenet8
