name: saved
source:
  kind: dataset
  path: saved_dataset
