name: sbu_captions
description: "SBU Captions: 1,000,000 Flickr URLs, many of them dead."
source:
  kind: pmd
  subset: sbu_captions
  # mirror: /data/pmd  # if you have the upstream files already
gates:
  min_yield: 0.05  # most of its links are reported dead
airflow:
  paused: true
