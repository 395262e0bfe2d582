name: cifar10
source:
  kind: cifar10
  # mirror: /data/cifar10  # if you have the upstream files already
