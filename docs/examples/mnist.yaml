name: mnist
source:
  kind: mnist
  # mirror: /data/mnist  # if you have the upstream files already
