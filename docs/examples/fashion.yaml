name: fashion
source:
  kind: fashion
  # mirror: /data/fashion  # if you have the upstream files already
