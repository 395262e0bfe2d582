name: pickled
source:
  kind: pickled-lmdb
  path: imagenet32_*.lmdb
