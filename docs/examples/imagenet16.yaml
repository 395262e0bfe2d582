name: imagenet16
source:
  kind: imagenet16
  path: imagenet16
