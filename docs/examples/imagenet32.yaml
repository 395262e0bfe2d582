name: imagenet32
source:
  kind: imagenet32
  path: imagenet32
