name: imagenet64
source:
  kind: imagenet64
  path: imagenet64
