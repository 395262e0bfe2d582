name: localized_narratives__coco
description: "Localized Narratives on COCO: 142,845 narratives, less Karpathy's validation and test images."
source:
  kind: pmd
  subset: localized_narratives__coco
  # mirror: /data/pmd  # if you have the upstream files already
gates:
  min_yield: 0.9  # the images are in archives
airflow:
  paused: true
