name: sbu_captions
description: "SBU Captions: 1,000,000 Flickr URLs, many of them dead."
source:
  kind: pmd
  subset: sbu_captions
  # mirror: /data/pmd  # if you have the upstream files already
airflow:
  paused: true
