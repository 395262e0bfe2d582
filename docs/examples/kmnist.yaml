name: kmnist
source:
  kind: kmnist
  # mirror: /data/kmnist  # if you have the upstream files already
