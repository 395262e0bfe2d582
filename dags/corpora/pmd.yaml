name: pmd
description: "The Public Multimodal Dataset: every subset that has been built, with each picture once."
source:
  kind: corpora
  # Of two equal copies the first stays, so Karpathy's splits come first.
  from:
    - coco
    - sbu_captions
    - localized_narratives__openimages
    - localized_narratives__flickr30k
    - localized_narratives__ADE20k
    - localized_narratives__coco
    - visual_genome
    - conceptual_captions
    - conceptual_12m
    - wit
    - red_caps
    - yfcc100m
  skip_missing: true
dedupe: near  # a held-out picture always wins over its copies in train
airflow:
  paused: true
